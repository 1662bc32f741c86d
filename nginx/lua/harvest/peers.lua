-- Which of an upstream's servers may be used: Nginx's `down`, `max_conns` and `max_fails`.
--
-- Nginx keeps no books on a server that Lua chose, so this follows its round-robin module. As there,
-- each worker applies the limits by itself, unless the upstream has a `zone`.
--
-- A server is known by its place, from 0. The arrays are shared, and have a row for each worker.
-- Only its owner writes to a row of open connections, so they need no lock, and those of a killed
-- worker are easy to clear.
local ffi = require "ffi"
local system = require "harvest.system"

-- The fields have Nginx's names. `checked` and `accessed` are whole seconds.
ffi.cdef "typedef struct { double fails, checked, accessed; } harvest_failures;"

local Peers = {}
Peers.__index = Peers

function Peers.new(servers, has_zone)
    local self = setmetatable({}, Peers)
    self.count = #servers
    self.has_zone = has_zone
    self.workers = ngx.worker.count()
    self.all_open = system.shared_array("int32_t", self.workers * self.count)
    self.all_failures = system.shared_array("harvest_failures", self.workers * self.count)
    self.servers = {}
    for position, server in ipairs(servers) do
        self.servers[position - 1] = server
        self.has_max_conns = self.has_max_conns or server.max_conns > 0
    end
    return self
end

-- A worker that replaces a killed one forgets what died with it.
function Peers:start_worker(id)
    self.open = self.all_open + id * self.count
    ffi.fill(self.open, self.count * ffi.sizeof("int32_t"))
    if self.has_zone then
        self.failures = self.all_failures
    else
        self.failures = self.all_failures + id * self.count
        ffi.fill(self.failures, self.count * ffi.sizeof("harvest_failures"))
    end
end

-- The connections that all workers have open to a server.
function Peers:connections(place)
    if self.workers == 1 then return self.all_open[place] end
    local total = 0
    for index = place, self.workers * self.count - 1, self.count do
        total = total + self.all_open[index]
    end
    return total
end

local function has_failed_too_often(server, failures, second)
    return failures.fails >= server.max_fails
        and server.max_fails > 0
        and second - failures.checked <= server.fail_timeout
end

-- `connections` are those of all workers, and `tried` is the set of places that the request has tried.
function Peers:is_usable(place, connections, tried, second)
    local server = self.servers[place]
    if server.down then return false end
    if server.max_conns > 0 then
        local counted = self.has_zone and connections or self.open[place]
        if counted >= server.max_conns then return false end
    end
    -- A lone server is never taken out, and is tried again if its kept connection was stale.
    if self.count == 1 then return true end
    if tried and tried[place] then return false end
    return not has_failed_too_often(server, self.failures[place], second)
end

-- Whether `max_fails` keeps any worker from using a server.
function Peers:is_out(place, second)
    if self.count == 1 then return false end
    for index = place, self.workers * self.count - 1, self.count do
        if has_failed_too_often(self.servers[place], self.all_failures[index], second) then
            return true
        end
    end
    return false
end

-- Count an attempt that begins.
function Peers:take(place, second)
    local failures = self.failures[place]
    if second - failures.checked > self.servers[place].fail_timeout then
        failures.checked = second
    end
    self.open[place] = self.open[place] + 1
end

-- Count an attempt that has ended. It is `blamed` if Nginx would hold it against `max_fails`.
function Peers:free(place, blamed, second)
    self.open[place] = self.open[place] - 1
    local failures = self.failures[place]
    if blamed then
        failures.fails = failures.fails + 1
        failures.checked = second
        failures.accessed = second
    elseif failures.accessed < failures.checked then
        failures.fails = 0
    end
end

return Peers
