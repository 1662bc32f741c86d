-- The three hooks that Nginx calls: when a worker starts, for each attempt, and for each log line.
local get_nginx_request = require("resty.core.base").get_request
local ngx_balancer = require "ngx.balancer"
local Attempt = require "harvest.attempt"
local Request = require "harvest.requests"
local Upstream = require "harvest.upstream"

local var = ngx.var

-- Given this code, Nginx answers 502 and logs "no live upstreams".
local NGX_BUSY = -3
local MOST_WORKERS = 1024
-- A count that is late only misleads a policy a little, but under max_conns it turns clients away.
local SECONDS_BETWEEN_LOOKS = 0.1
local SECONDS_BETWEEN_LOOKS_UNDER_MAX_CONNS = 0.01

local M = {}

-- For init_worker_by_lua. Unseeded, every worker would draw the same numbers.
function M.start_worker(seed)
    local id = ngx.worker.id()
    -- The cache manager and the cache loader have no id.
    if not id or id < 0 then return end
    if seed then
        math.randomseed(seed * MOST_WORKERS + id)
    else
        math.randomseed(ngx.now() * 1000 + ngx.worker.pid())
    end

    local period = SECONDS_BETWEEN_LOOKS
    for _, upstream in pairs(Upstream.by_name) do
        upstream.peers:start_worker(id)
        if upstream.peers.has_max_conns then
            period = SECONDS_BETWEEN_LOOKS_UNDER_MAX_CONNS
        end
    end
    assert(ngx.timer.every(period, Request.settle_all))
end

-- Formatting a number costs more than choosing a server.
local DIGITS = {}
for number = 0, 999 do
    DIGITS[number] = tostring(number)
end

-- Set the variables that let the next log be learned from.
local function log_choice(upstream, propensity)
    local servers = upstream.policy.servers
    local text = DIGITS[servers[0].connections] or servers[0].connections
    for place = 1, upstream.peers.count - 1 do
        local connections = servers[place].connections
        text = text .. "," .. (DIGITS[connections] or connections)
    end
    var.harvest_connections = text
    var.harvest_propensity = DIGITS[propensity] or propensity
end

-- End what this request did before. On a retry, return the set of places that it has tried.
local function end_earlier_attempts(request, nginx_request, now)
    local earlier = request:take_attempt_of(nginx_request)
    request:settle(now)
    if not earlier then return nil end

    local failure = ngx_balancer.get_last_failure()
    if not failure then
        -- This is an internal redirect, which may use any server again.
        if not earlier:settle(now) then earlier:drop(now) end
        return nil
    end
    earlier:retry(failure == "failed", now)
    local tried = earlier.tried or {}
    tried[earlier.place] = true
    return tried
end

-- Returns whether a server was live.
local function begin_attempt(upstream)
    local now = ngx.now()
    local nginx_request = get_nginx_request()
    local request = Request.current()
    local tried
    if request then
        tried = end_earlier_attempts(request, nginx_request, now)
    else
        request = Request.add(now)
    end

    local place, propensity = upstream:choose(tried, now)
    if not place then return false end
    if not request.has_logged_choice and not ngx.is_subrequest then
        request.has_logged_choice = true
        log_choice(upstream, propensity)
    end
    assert(ngx_balancer.set_current_peer(upstream.peers.servers[place].address))
    request[#request + 1] = Attempt.begin(upstream, place, nginx_request, tried, now)
    return true
end

-- For balancer_by_lua, which runs again on each retry. If this sets no server, Nginx chooses one by
-- round robin, so no fault here costs a request.
function M.balance(name)
    local upstream = Upstream.by_name[name]
    if not upstream then return end
    local worked, outcome = pcall(begin_attempt, upstream)
    if not worked then
        ngx.log(ngx.ERR, "harvest: ", name, " used round robin for this request: ", outcome)
    elseif not outcome then
        return ngx.exit(NGX_BUSY)
    end
end

-- For log_by_lua, which also runs for subrequests under `log_subrequest on`.
function M.release()
    local request = Request.current()
    if not request then return end
    local now = ngx.now()
    request:settle(now)
    if not ngx.is_subrequest then
        request:forget(now)
    end
end

return M
