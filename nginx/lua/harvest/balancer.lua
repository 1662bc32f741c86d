-- The hooks that follow each request through Nginx: a choice for each attempt, and its end.
local ffi = require "ffi"
local get_request = require("resty.core.base").get_request
local ngx_balancer = require "ngx.balancer"
local Upstream = require "harvest.upstream"

local var = ngx.var
-- NGX_BUSY: Nginx answers 502, and logs "no live upstreams".
local NO_LIVE_SERVER = -3
local CLIENT_GAVE_UP = 499

-- By the address of the request, since an internal redirect wipes ngx.ctx and a subrequest shares
-- its parent's variables.
local attempts = {}
-- A subrequest has no log phase, so its parent's releases it, from a list in $harvest_subrequests.
local subrequests = 0

local M = {}

-- For init_worker_by_lua. Unseeded, every worker would draw the same numbers.
function M.start_worker(seed)
    local id = ngx.worker.id()
    if not id or id < 0 then return end
    math.randomseed(seed and seed * 1024 + id or ngx.now() * 1000 + ngx.worker.pid())
    for _, upstream in pairs(Upstream.by_name) do upstream:start_worker(id) end
end

local function request_key()
    return tonumber(ffi.cast("uintptr_t", get_request()))
end

local function release(attempt)
    if attempt.held then attempt.upstream:release(attempt.place) end
    attempt.held = false
end

-- The status that a server last gave this request, or false if it sent no header.
local function status_from(address)
    local statuses, times = var.upstream_status or "", var.upstream_header_time or ""
    local next_status, next_time = statuses:gmatch("[%d-]+"), times:gmatch("[%d.-]+")
    local found = ngx.status
    for tried in (var.upstream_addr or ""):gsub(" : ", ", "):gmatch("[^, ]+") do
        local status, time = next_status(), next_time()
        if tried == address then found = time ~= "-" and tonumber(status) end
    end
    return found
end

-- An attempt that Nginx did not retry. It holds only a failed connection against the server.
-- The client's status may be an error page's or a stale cache's, so this asks for the server's.
local function finish(attempt, now)
    if not attempt.held then return end
    release(attempt)
    local upstream, failed, unreachable = attempt.upstream, false, false
    if var.upstream_status ~= "200" then
        if ngx.status == CLIENT_GAVE_UP then return end
        local status = tonumber(var.upstream_status)
        if not status or status >= 500 then
            status = status_from(upstream.peers[attempt.place + 1].address)
        end
        failed, unreachable = not status or status >= 500, not status
    end
    upstream:learn(attempt.place, now - attempt.sent, failed, unreachable, now)
end

local function release_subrequests(forget)
    for key in (var.harvest_subrequests or ""):gmatch("%d+") do
        local attempt = attempts[tonumber(key)]
        if attempt then
            release(attempt)
            if forget then attempts[tonumber(key)], subrequests = nil, subrequests - 1 end
        end
    end
end

-- Formatting a number costs more than choosing a server.
local DIGITS = {}
for number = 0, 999 do DIGITS[number] = tostring(number) end

local function open_connections(servers, count)
    local text = DIGITS[servers[0].connections] or servers[0].connections
    for i = 1, count - 1 do
        local open = servers[i].connections
        text = text .. "," .. (DIGITS[open] or open)
    end
    return text
end

-- For balancer_by_lua, which runs again on each retry and after an internal redirect.
function M.balance(name)
    local upstream, key, now = Upstream.by_name[name], request_key(), ngx.now()
    local earlier, is_subrequest, tried = attempts[key], ngx.is_subrequest, nil
    if earlier then
        local failure = ngx_balancer.get_last_failure()
        if failure then
            local failed = failure == "failed"
            release(earlier)
            upstream:learn(earlier.place, now - earlier.sent, failed, failed, now)
            tried = earlier.tried or {}
            tried[earlier.place] = true
        end
        finish(earlier, now)
    elseif subrequests > 0 and not is_subrequest then
        release_subrequests(false)
    end

    local place, propensity = upstream:begin(tried, now)
    if not place then return ngx.exit(NO_LIVE_SERVER) end
    attempts[key] = { upstream = upstream, place = place, sent = now, tried = tried, held = true }
    assert(ngx_balancer.set_current_peer(upstream.peers[place + 1].address))
    if earlier then return end
    if is_subrequest then
        subrequests = subrequests + 1
        var.harvest_subrequests = string.format("%s %d", var.harvest_subrequests, key)
    else
        var.harvest_propensity = propensity == 1 and "1" or propensity
        var.harvest_connections = open_connections(upstream.policy.servers, #upstream.peers)
    end
end

-- For log_by_lua.
function M.release()
    local key = request_key()
    local attempt = attempts[key]
    if attempt then finish(attempt, ngx.now()) end
    if subrequests == 0 then
        attempts[key] = nil
    elseif not ngx.is_subrequest then
        attempts[key] = nil
        release_subrequests(true)
    end
end

return M
