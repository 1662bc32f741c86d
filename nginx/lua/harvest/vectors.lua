-- Prints the interpreter's choices on a test vector (see harvest/balancing/policy/vectors.py).
local cjson = require "cjson"
local ffi = require "ffi"
local Policy = require "harvest.policy"
local system = require "harvest.system"

local function play(event, policy, histories)
    local responder, latency, failed = unpack(event.ended)
    Policy.observe(histories[responder - 1], latency, failed, event.now)
    for position = 1, policy.count do
        local server = policy.servers[position - 1]
        server.connections = event.connections[position]
        server.available = event.available[position]
        histories[position - 1].reported = event.reported[position]
    end
    local function draw()
        return table.remove(event.draws, 1)
    end
    return policy:choose(histories, event.variables, event.now, draw)
end

return function(policy_path, names, events_path)
    local policy = Policy.new(assert(system.read_file(policy_path)), names)
    local histories = ffi.new("harvest_history[?]", #names)
    for line in io.lines(events_path) do
        local place, propensity = play(cjson.decode(line), policy, histories)
        local name = place and names[place + 1] or "none"
        io.write(string.format("%s %.17g\n", name, propensity or 0))
    end
end
