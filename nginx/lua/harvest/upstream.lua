-- An upstream group: the policy that it runs, and what all workers have learned of its servers.
local cjson = require "cjson"
local Peers = require "harvest.peers"
local Policy = require "harvest.policy"
local system = require "harvest.system"

local floor = math.floor

-- This policy knows no server, so all get least connections.
local FALLBACK = '{"system":"nginx","servers":[],"score":[],"rule":{"kind":"lowest"}}'
local NEVER = math.huge

-- Each upstream's last good policy. Unlike the shared arrays, it outlives a reload.
local texts = ngx.shared.harvest

local Upstream = { by_name = {} }
Upstream.__index = Upstream

local function load_policy(self, path)
    local text, problem = system.read_file(path)
    if text then
        problem = self:swap(text)
    end
    if not problem then return end

    local last_good = texts:get(self.name) or system.read_file(path .. ".previous")
    local runs = "its last good policy"
    if self:swap(last_good) then
        assert(not self:swap(FALLBACK))
        runs = "least connections"
    end
    ngx.log(ngx.ERR, "harvest: ", path, " was refused: ", problem, ". The upstream ", self.name,
        " runs ", runs)
end

-- An exploration is a policy that stands in for the upstream's own, until a given time.
local function load_exploration(self, path)
    local is_json, exploration = pcall(cjson.decode, system.read_file(path))
    if not is_json or exploration.ends <= ngx.time() then return end
    self.after_exploration = self:text()
    if not self:swap(exploration.policy) then
        self.exploration_ends[0] = exploration.ends
    end
end

-- This runs in the master. `names` are what the policy calls the block's servers.
function Upstream.add(block, names, policy_path)
    local self = setmetatable({ name = block.name, names = names, places = {} }, Upstream)
    for position, name in ipairs(names) do
        self.places[name] = position - 1
    end
    self.peers = Peers.new(block.servers, block.zone)
    self.histories = system.shared_array("harvest_history", #names)
    self.latest_version = system.shared_array("int32_t", 1)
    self.exploration_ends = system.shared_array("double", 1)
    load_policy(self, policy_path)
    load_exploration(self, policy_path .. ".exploration")
    Upstream.by_name[block.name] = self
end

-- Returns nothing, or why the policy was refused. Each worker changes over before its next choice.
function Upstream:swap(text)
    local is_good, policy = pcall(Policy.new, text, self.names)
    if not is_good then return policy end
    if not texts:safe_set(self.name, text) then return "there is no room for it" end
    self.exploration_ends[0] = NEVER
    self.latest_version[0] = self.latest_version[0] + 1
    self.policy = policy
    self.version = self.latest_version[0]
end

-- The text of the policy that runs.
function Upstream:text()
    return texts:get(self.name)
end

-- Take up another worker's swap, and end an exploration whose time is over.
function Upstream:catch_up(now)
    if now >= self.exploration_ends[0] then
        self:swap(self.after_exploration)
    end
    local latest_version = self.latest_version[0]
    if self.version == latest_version then return end
    self.version = latest_version
    local is_good, policy = pcall(Policy.new, self:text(), self.names)
    if is_good then
        self.policy = policy
    end
end

local function choose_among(self, backups, tried, now)
    local peers = self.peers
    local second = floor(now)
    for place = 0, peers.count - 1 do
        local server = self.policy.servers[place]
        local connections = peers:connections(place)
        server.connections = connections
        server.available = peers.servers[place].backup == backups
            and peers:is_usable(place, connections, tried, second)
    end
    return self.policy:choose(self.histories, ngx.var, now, math.random)
end

-- Returns a server's place and its propensity, or nil if none is live. `tried` is the set of places
-- that the request has tried, if it has tried any.
function Upstream:choose(tried, now)
    self:catch_up(now)
    local place, propensity = choose_among(self, false, tried, now)
    if place then return place, propensity end
    return choose_among(self, true, tried, now)
end

return Upstream
