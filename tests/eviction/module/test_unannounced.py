"""When Redis has keys that it did not announce, the module catches up or stands down."""

import pytest

from harvest.lab.runtime.processes import wait_until

# Like Redis 8's vector sets, its command makes a key and sends no notification.
QUIET_MODULE = """
    #define API(name) (*(int (**)(const char *, void *))context)("RedisModule_" #name, &name)
    static void *(*OpenKey)(void *, void *, int);
    static int (*StringSet)(void *, void *);
    static void (*CloseKey)(void *);
    static int (*ReplyWithNull)(void *);

    static int quiet_set(void *context, void **arguments, int count) {
        void *key = OpenKey(context, arguments[1], 2);
        StringSet(key, arguments[2]);
        CloseKey(key);
        return ReplyWithNull(context);
    }

    int RedisModule_OnLoad(void *context) {
        void (*SetModuleAttribs)(void *, const char *, int, int);
        int (*CreateCommand)(void *, const char *, void *, const char *, int, int, int);
        API(OpenKey); API(StringSet); API(CloseKey); API(ReplyWithNull);
        API(SetModuleAttribs); API(CreateCommand);
        SetModuleAttribs(context, "quiet", 1, 1);
        return CreateCommand(context, "quiet.set", quiet_set, "write", 1, 1, 1);
    }"""
WRITES = {
    "quiet.set": [bytes(4000)],
    "arset": [0, bytes(4000)],
    "vadd": ["FP32", b"\0\0\x80\x3f" * 1000, "element", "NOQUANT"],
}
HOT = [f"hot:{key}" for key in range(50)]


def hot_hit_rate(server, write_cold_key, rounds):
    """Reads the hot keys, and fills their misses, between writes of keys that are never read."""
    hits = 0
    for number in range(rounds):
        write_cold_key(number)
        values = server.mget(HOT)
        missed = [key for key, value in zip(HOT, values, strict=True) if value is None]
        if missed:
            server.mset(dict.fromkeys(missed, bytes(200)))
        hits += len(HOT) - len(missed)
    return hits / (rounds * len(HOT))


@pytest.mark.parametrize("command", WRITES)
def test_it_catches_up_with_keys_of_any_type(start, compile_module, command):
    settings = compile_module(QUIET_MODULE) if command == "quiet.set" else {}
    server = start(settings=settings | {"maxmemory-policy": "allkeys-lfu"})
    if command.encode() not in map(bytes.lower, server.command_list()):
        pytest.skip(f"This server has no {command}")
    server.leave_room(1 << 20)

    def write(number):
        server.execute_command(command, f"cold:{number}", *WRITES[command])

    assert hot_hit_rate(server, write, 1000) > 0.95
    wait_until(lambda: server.facts()["harvest_state"] == "active", "It did not catch up")
    before = server.facts()
    assert hot_hit_rate(server, lambda number: write(f"later:{number}"), 300) > 0.95
    facts = server.facts()
    assert facts["harvest_resident_keys"] == facts["keys"]
    assert facts["harvest_evictions"] > before["harvest_evictions"] + 200


def test_it_stands_down_while_there_are_keys_that_it_cannot_index(start):
    server = start(settings={"maxmemory-policy": "allkeys-lfu"})
    server.leave_room(4 << 20)
    long_name = "x" * 70_000
    assert hot_hit_rate(server, lambda number: server.set(f"{long_name}{number}", 1), 400) > 0.9
    facts = server.facts()
    assert facts["harvest_state"] == "out_of_step"
    assert facts["evicted_keys"] > 200
    server.wait_for_output("Standing idle (out_of_step)")

    server.delete(*server.keys("x*"))
    wait_until(lambda: server.facts()["harvest_state"] == "active", "It did not take over again")
