-- The control endpoint: an upstream's state, its policy, and its servers' own reports of load.
local cjson = require "cjson"
local Upstream = require "harvest.upstream"

local M = {}

local function answer(status, text)
    ngx.status, ngx.header.content_length = status, #text
    ngx.print(text)
    return ngx.exit(status)
end

local function asked_upstream()
    local arguments = ngx.req.get_uri_args()
    local upstream = Upstream.by_name[arguments.upstream or false]
    if not upstream then answer(404, "this Nginx runs no such upstream with the Lua balancer") end
    return upstream, arguments
end

-- GET or PUT ?upstream=NAME. Either answers with the policy that runs, and the servers' state.
function M.policy()
    local upstream = asked_upstream()
    if ngx.req.get_method() == "PUT" then
        ngx.req.read_body()
        local problem = upstream:swap(ngx.req.get_body_data() or "")
        if problem then answer(400, problem) end
    end
    local servers = {}
    for i, name in ipairs(upstream.names) do
        local out = upstream:is_out(i - 1, ngx.time())
        servers[i] = { server = name, connections = upstream:connections(i - 1), out = out }
    end
    answer(200, cjson.encode { policy = upstream:text(), servers = servers })
end

-- POST ?upstream=NAME&server=NAME&load=NUMBER
function M.report()
    local upstream, arguments = asked_upstream()
    local place, load = upstream.places[arguments.server or false], tonumber(arguments.load)
    if not place or not load or not (math.abs(load) < 1e100) then
        answer(400, "give one of the upstream's servers, and a number as its load")
    end
    upstream.histories[place].reported = load
    answer(200, "")
end

return M
