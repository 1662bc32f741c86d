-- Checks a policy file, and lays it out as arrays for particular servers.
-- Its twin is harvest/balancing/policy/programs.py.
local cjson = require "cjson"
local ffi = require "ffi"
local routes = require "harvest.routes"
local rules = require "harvest.rules"

-- Each feature's place in a harvest_server. A term with fewer factors is padded with ONE.
local FEATURES = {
    connections = 0, average_time = 1, peak_ewma = 2, failing = 3, reported = 4, work = 5, risk = 6,
}
local ONE = 7
local MAX_FACTORS = 4
local LARGEST = 1e300
local KEYS = {
    format = true, system = true, servers = true, requests = true, score = true, rule = true,
    explore = true, stock = true,
}
-- The thresholds of a site that neither sends nor accepts.
local KEEPS_TO_ITSELF = { margin = 0, send_above = math.huge, accept_below = -math.huge }

-- A term is weight * max(slope * connections - past, 0) * its features, so that one loop with no
-- branch runs them all. For a term with no `past`, the middle factor is always 1.
ffi.cdef [[
typedef struct { double weight, slope, past; int server, features[4]; } harvest_term;
typedef struct { double work, risk; } harvest_costs;
]]

local function check(condition, message)
    if not condition then error(message, 0) end
    return condition
end

local function number(value, what, least, most)
    local problem = what .. " is missing or out of range"
    check(type(value) == "number", problem)
    check(value >= (least or -LARGEST) and value <= (most or LARGEST), problem)
    return value
end

local function remove_nulls(container)
    for key, value in pairs(container) do
        if value == cjson.null then
            container[key] = nil
        elseif type(value) == "table" then
            remove_nulls(value)
        end
    end
end

local function read_features(self, names)
    check(#names <= MAX_FACTORS, "a term has too many features")
    local features = { ONE, ONE, ONE, ONE }
    for position, name in ipairs(names) do
        features[position] = check(FEATURES[name], "unknown feature " .. tostring(name))
        if name == "average_time" or name == "peak_ewma" then
            self.reads_times = true
        end
    end
    return features
end

-- A term that names no server becomes one for each server that the policy knows.
local function read_terms(self, score, listed)
    check(type(score) == "table", "it has no score")
    local terms = {}
    for _, term in ipairs(score) do
        check(not term.server or listed[term.server], "it is for other servers")
        local features = read_features(self, term.features or {})
        local weight = number(term.weight, "a term's weight")
        local slope = term.past and 1 or 0
        local past = term.past and number(term.past, "past", 0) or -1
        for place = 0, self.count - 1 do
            if self.known[place] and (not term.server or self.places[term.server] == place) then
                table.insert(terms, { weight, slope, past, place, features })
            end
        end
    end
    self.term_count = #terms
    self.terms = ffi.new("harvest_term[?]", #terms)
    for position, term in ipairs(terms) do
        self.terms[position - 1] = term
    end
end

local function read_site(site)
    if not site then return KEEPS_TO_ITSELF end
    for key in pairs(KEEPS_TO_ITSELF) do
        number(site[key], key)
    end
    return site
end

local function read_rule(self, rule, names)
    check(type(rule) == "table" and rules.by_name[rule.kind], "unknown rule")
    self.rule = rules.by_name[rule.kind]
    self.spread = 1
    if rule.kind == "random_weights" then
        self.every = number(rule.every, "every", 1)
        self.spread = number(rule.spread, "spread", 1)
    elseif rule.kind == "thresholds" then
        check(type(rule.home) == "string", "the rule has no home")
        self.home = rule.home
    end

    local weights = rule.weights or {}
    local sites = rule.sites or {}
    self.weights = ffi.new("double[?]", #names)
    self.sites = {}
    for position, name in ipairs(names) do
        self.weights[position - 1] = number(weights[name] or 1, "a weight", 1 / LARGEST)
        self.sites[position - 1] = read_site(sites[name])
    end
end

local function read_request_types(self, types, names)
    local last = check(types[#types], "it has no requests")
    check(not last.route and not next(last.when or {}), "the last of requests is not for all")
    for _, request_type in ipairs(types) do
        local risk = request_type.risk or {}
        request_type.costs = ffi.new("harvest_costs[?]", #names)
        for position, name in ipairs(names) do
            local costs = request_type.costs[position - 1]
            costs.work = number(request_type.work[name] or 0, "work")
            costs.risk = number(risk[name] or 0, "risk")
        end
    end
    self.costs_of = routes.index(types)
end

local function read_file(text)
    local file = cjson.decode(text)
    check(type(file) == "table" and file.system == "nginx", "it is not an nginx policy")
    remove_nulls(file)
    check((file.format or 1) == 1, "its format is newer than this balancer")
    for key in pairs(file) do
        check(KEYS[key], "unknown key " .. tostring(key))
    end
    return file
end

return function(text, names)
    local file = read_file(text)
    local listed = {}
    for _, name in ipairs(file.servers or names) do
        listed[name] = true
    end

    local self = { count = #names, places = {}, known = ffi.new("bool[?]", #names) }
    for position, name in ipairs(names) do
        self.places[name] = position - 1
        self.known[position - 1] = listed[name] or false
        if not listed[name] then
            self.has_unknown_servers = true
        end
    end
    self.explore = number(file.explore or 0, "explore", 0, 1)
    read_terms(self, file.score, listed)
    read_rule(self, file.rule, names)
    read_request_types(self, file.requests or { { work = {} } }, names)
    return self
end
