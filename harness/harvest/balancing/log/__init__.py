"""A proxy's access logs and config, read into one neutral table of requests and attempts.

    file -> LogReader -> Rows -> batches -> AccessLog -> UpstreamLog

`schema` defines the table, `reader` says what a log format must provide, and `registry` lists the
formats. Only the modules named `nginx_*` know Nginx's variables. With `locations` and
`membership`, they also read its config.
"""
