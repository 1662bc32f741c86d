-- An upstream group: its policy, and Nginx's bookkeeping of its servers, shared by all workers.
local ffi = require "ffi"
local Policy = require "harvest.policy"
local system = require "harvest.system"

-- It knows no server, so all get least connections.
local FALLBACK = '{"system":"nginx","servers":[],"score":[],"rule":{"kind":"lowest"}}'

-- Each upstream's last good policy. Unlike the shared arrays, it outlives a reload.
local texts = ngx.shared.harvest

local Upstream = { by_name = {} }
Upstream.__index = Upstream

local function read(path)
    local file, problem = io.open(path)
    if not file then return nil, problem end
    local text = file:read("*a")
    file:close()
    return text
end

-- Runs in the master. Each of `peers` has a name, an address and its `server` line's settings.
function Upstream.add(name, policy_path, peers)
    local self = setmetatable({ name = name, peers = peers, names = {}, places = {} }, Upstream)
    for i, peer in ipairs(peers) do self.names[i], self.places[peer.name] = peer.name, i - 1 end
    self.workers = ngx.worker.count()
    -- A row for each worker, which alone writes to it: no lock, and a dead worker's is easy to clear.
    self.open = system.shared_array("int32_t", self.workers * #peers)
    self.histories = system.shared_array("harvest_history", #peers)
    self.latest = system.shared_array("int32_t", 1)
    Upstream.by_name[name] = self

    local text, problem = read(policy_path)
    if text then problem = self:swap(text) end
    if problem then
        local kept = not self:swap(texts:get(name) or read(policy_path .. ".previous"))
        if not kept then assert(not self:swap(FALLBACK)) end
        ngx.log(ngx.ERR, "harvest: ", policy_path, " was refused: ", problem, ". The upstream ", name,
            " runs ", kept and "its last good policy" or "least connections")
    end
end

-- Returns nothing, or why the policy was refused. Each worker changes over before its next choice.
function Upstream:swap(text)
    local good, policy = pcall(Policy.new, text, self.names)
    if not good then return policy end
    if not texts:safe_set(self.name, text) then return "there is no room for it" end
    self.latest[0] = self.latest[0] + 1
    self.policy, self.version = policy, self.latest[0]
end

function Upstream:text()
    return texts:get(self.name)
end

local function current_policy(self)
    local latest = self.latest[0]
    if self.version ~= latest then
        local good, policy = pcall(Policy.new, self:text(), self.names)
        self.policy, self.version = good and policy or self.policy, latest
    end
    return self.policy
end

-- A worker that replaces a killed one forgets the connections that died with it.
function Upstream:start_worker(id)
    self.own = self.open + id * #self.peers
    ffi.fill(self.own, #self.peers * ffi.sizeof("int32_t"))
end

function Upstream:connections(place)
    local open, width, total = self.open, #self.peers, 0
    if self.workers == 1 then return open[place] end
    for at = place, self.workers * width - 1, width do total = total + open[at] end
    return total
end

-- Nginx's max_fails, in its whole seconds. A lone server is never taken out.
function Upstream:is_out(place, second)
    local peer, history = self.peers[place + 1], self.histories[place]
    return history.fails >= peer.max_fails and peer.max_fails > 0 and #self.peers > 1
        and second - history.checked <= peer.fail_timeout
end

local function choose_among(self, policy, backups, tried, now)
    local servers, second = policy.servers, math.floor(now)
    for i = 0, #self.peers - 1 do
        local peer, connections = self.peers[i + 1], self:connections(i)
        servers[i].connections = connections
        servers[i].available = peer.backup == backups and not peer.down and not (tried and tried[i])
            and not self:is_out(i, second) and (peer.max_conns == 0 or connections < peer.max_conns)
    end
    return policy:choose(self.histories, ngx.var, now, math.random)
end

-- Choose a server that is not among those `tried`, and count the attempt. Returns its place and
-- its propensity, or nil if none is live.
function Upstream:begin(tried, now)
    local policy = current_policy(self)
    local place, propensity = choose_among(self, policy, false, tried, now)
    if not place then place, propensity = choose_among(self, policy, true, tried, now) end
    if not place then return nil end
    local history, second = self.histories[place], math.floor(now)
    if second - history.checked > self.peers[place + 1].fail_timeout then history.checked = second end
    self.own[place] = self.own[place] + 1
    return place, propensity
end

function Upstream:release(place)
    self.own[place] = self.own[place] - 1
end

-- `counts` is whether Nginx would hold the attempt against max_fails.
function Upstream:learn(place, latency, failed, counts, now)
    local history = self.histories[place]
    Policy.observe(history, latency, failed, now)
    if counts then
        history.fails = history.fails + 1
        history.checked, history.accessed = math.floor(now), math.floor(now)
    elseif history.accessed < history.checked then
        history.fails = 0
    end
end

return Upstream
