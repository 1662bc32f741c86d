-- The control endpoint: an upstream's state, its policy, and its servers' own reports of load.
local cjson = require "cjson"
local Upstream = require "harvest.upstream"

local LARGEST_LOAD = 1e100

local M = {}

local function answer(status, text)
    ngx.status = status
    -- Filters such as ssi and sub_filter would otherwise take it for a page.
    ngx.header.content_type = "application/octet-stream"
    ngx.header.content_length = #text
    ngx.print(text)
    return ngx.exit(status)
end

local function asked_upstream(arguments)
    local upstream = Upstream.by_name[arguments.upstream or false]
    if not upstream then
        answer(ngx.HTTP_NOT_FOUND, "this Nginx runs no such upstream with the Lua balancer")
    end
    return upstream
end

local function state_of(upstream)
    local servers = {}
    for position, name in ipairs(upstream.names) do
        servers[position] = {
            server = name,
            connections = upstream.peers:connections(position - 1),
            out = upstream.peers:is_out(position - 1, ngx.time()),
            down = upstream.peers.servers[position - 1].down,
        }
    end
    local state = { policy = upstream:text(), servers = servers }
    if upstream.exploration_ends[0] < math.huge then
        state.exploration_ends = upstream.exploration_ends[0]
    end
    return state
end

-- GET or PUT ?upstream=NAME. Either answers with the policy that runs, and the servers' state.
function M.policy()
    local upstream = asked_upstream(ngx.req.get_uri_args())
    upstream:catch_up(ngx.now())
    if ngx.req.get_method() == "PUT" then
        ngx.req.read_body()
        local problem = upstream:swap(ngx.req.get_body_data() or "")
        if problem then
            answer(ngx.HTTP_BAD_REQUEST, problem)
        end
    end
    answer(ngx.HTTP_OK, cjson.encode(state_of(upstream)))
end

-- POST ?upstream=NAME&server=NAME&load=NUMBER
function M.report()
    local arguments = ngx.req.get_uri_args()
    local upstream = asked_upstream(arguments)
    local place = upstream.places[arguments.server or false]
    local load = tonumber(arguments.load)
    if not place or not load or not (math.abs(load) < LARGEST_LOAD) then
        answer(ngx.HTTP_BAD_REQUEST, "give one of the upstream's servers, and a number as its load")
    end
    upstream.histories[place].reported = load
    answer(ngx.HTTP_OK, "")
end

return M
