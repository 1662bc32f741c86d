-- Prints the interpreter's choices on a test vector (see harvest/balancing/policy/vectors.py).
local cjson = require "cjson"
local ffi = require "ffi"
local Policy = require "harvest.policy"

return function(policy_path, names, events_path)
    local policy = Policy.new(assert(io.open(policy_path)):read("*a"), names)
    local histories = ffi.new("harvest_history[?]", #names)
    for line in io.lines(events_path) do
        local event = cjson.decode(line)
        local responder, latency, failed = unpack(event.ended)
        Policy.observe(histories[responder - 1], latency, failed, event.now)
        for i = 1, #names do
            local server = policy.servers[i - 1]
            server.connections, server.available = event.connections[i], event.available[i]
            histories[i - 1].reported = event.reported[i]
        end
        local function draw() return table.remove(event.draws, 1) end
        local place, propensity = policy:choose(histories, event.variables, event.now, draw)
        io.write(string.format("%s %.17g\n", place and names[place + 1] or "none", propensity or 0))
    end
end
