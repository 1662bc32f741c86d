-- Prints the interpreter's choices on a test vector (see harvest/policies/vectors.py).
local Policy = require "harvest.policy"

return function(policy_path, names, events_path)
    local policy = Policy.load(policy_path, names)
    for line in io.lines(events_path) do
        local words = line:gmatch("%S+")
        local function next_number() return tonumber(words()) end
        local now, responder, latency = next_number(), next_number(), next_number()
        Policy.observe(policy.servers[responder], latency, now)
        for _, server in ipairs(policy.servers) do server.connections = next_number() end
        local server, propensity = policy:choose(policy.servers, now, next_number)
        io.write(string.format("%s %.17g\n", server.name, propensity))
    end
end
