-- Runs a policy file as an upstream's balancer, and counts open connections in a shared dict.
local ngx_balancer = require "ngx.balancer"
local Policy = require "harvest.policy"

local open = ngx.shared.harvest
local policies = {}

local M = {}

-- For init_by_lua. Each of `peers` is { name, host, port }.
function M.add_upstream(upstream, policy_path, peers)
    local names = {}
    for i, peer in ipairs(peers) do names[i] = peer[1] end
    local policy = Policy.load(policy_path, names)
    for i, server in ipairs(policy.servers) do
        server.host, server.port = peers[i][2], peers[i][3]
        server.counter = upstream .. " " .. server.name
    end
    policies[upstream] = policy
end

-- For init_worker_by_lua. Unseeded, every worker would draw the same numbers.
function M.seed(seed)
    math.randomseed(seed * 1024 + ngx.worker.id())
end

-- The counter is kept in a variable because an internal redirect wipes ngx.ctx.
local function uncount()
    local counter = ngx.var.harvest_counter
    if counter and counter ~= "" then
        open:incr(counter, -1)
        ngx.var.harvest_counter = ""
    end
end

-- For log_by_lua. Each worker learns latencies from its own responses.
function M.release()
    uncount()
    local context, now = ngx.ctx, ngx.now()
    if context.harvest_server and ngx.status < 499 then
        Policy.observe(context.harvest_server, now - context.harvest_sent, now)
    end
end

-- For balancer_by_lua, which runs again on each retry.
function M.balance(upstream)
    uncount()
    local policy, context = policies[upstream], ngx.ctx
    local is_retry = context.harvest_tried ~= nil
    local tried = context.harvest_tried or {}
    context.harvest_tried = tried

    local candidates, seen = {}, {}
    for i, server in ipairs(policy.servers) do
        server.connections = open:get(server.counter) or 0
        seen[i] = server.connections
        if not tried[server] then candidates[#candidates + 1] = server end
    end
    local server, propensity = policy:choose(candidates, ngx.now(), math.random)
    if not server then return ngx.exit(ngx.ERROR) end

    tried[server] = true
    context.harvest_server, context.harvest_sent = server, ngx.now()
    if #candidates > 1 then ngx_balancer.set_more_tries(1) end
    assert(ngx_balancer.set_current_peer(server.host, server.port))
    open:incr(server.counter, 1, 0)
    ngx.var.harvest_counter = server.counter
    if not is_retry then
        ngx.var.harvest_propensity = propensity
        ngx.var.harvest_connections = table.concat(seen, ",")
    end
end

return M
