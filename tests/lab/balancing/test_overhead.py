from harvest.lab.balancing import overhead, servers
from harvest.lab.runtime.processes import free_port


def test_each_run_of_wrk_is_read_apart_from_the_earlier_ones(testbed, tmp_path):
    port = free_port()
    with servers.nginx(testbed, tmp_path, "instant.conf.j2", lua=False, ports=[port]) as nginx:
        nginx.wait_ready((tmp_path / "nginx.pid").exists)
        counts = []
        for _ in range(2):
            with overhead._wrk(testbed, tmp_path, f"http://127.0.0.1:{port}/", seconds=1) as wrk:
                counts.append(overhead._read_wrk(wrk).requests)
    lines = (tmp_path / "wrk.out").read_text().splitlines()
    assert counts == [int(line.split()[0]) for line in lines if " requests in " in line]
