-- Checks a policy file, and lays it out for particular servers. Its twin is
-- harvest/balancing/policy/programs.py.
local cjson = require "cjson"
local ffi = require "ffi"
local routes = require "harvest.routes"
local rules = require "harvest.rules"

local FEATURES = {
    connections = 0, average_time = 1, peak_ewma = 2, failing = 3, reported = 4, work = 5, risk = 6,
}
local ONE, MAX_FACTORS = 7, 4
local KEYS = {
    format = true, system = true, servers = true, requests = true, score = true, rule = true,
    explore = true, stock = true,
}
local KEEPS_TO_ITSELF = { margin = 0, send_above = math.huge, accept_below = -math.huge }

-- A term is weight × max(slope × connections − past, 0) × its features, so that one loop with no
-- branch runs them all.
ffi.cdef "typedef struct { double weight, slope, past; int server, features[4]; } harvest_term;"

local function check(condition, message)
    if not condition then error(message, 0) end
    return condition
end

local function number(value, what, least, most)
    local fits = type(value) == "number" and value >= (least or -1e300) and value <= (most or 1e300)
    check(fits, what .. " is missing or out of range")
    return value
end

local function without_nulls(value)
    for key, item in pairs(type(value) == "table" and value or {}) do
        if item == cjson.null then value[key] = nil else without_nulls(item) end
    end
    return value
end

local function read_terms(self, spec, listed)
    local terms = {}
    for _, term in ipairs(check(type(spec.score) == "table" and spec.score, "it has no score")) do
        local features = { ONE, ONE, ONE, ONE }
        for place, name in ipairs(term.features or {}) do
            features[place] = check(FEATURES[name], "unknown feature " .. tostring(name))
            self.reads_times = self.reads_times or name == "average_time" or name == "peak_ewma"
        end
        check(#features == MAX_FACTORS, "a term has too many features")
        check(not term.server or listed[term.server], "it is for other servers")
        local weight = number(term.weight, "a term's weight")
        local slope, past = term.past and 1 or 0, term.past and number(term.past, "past", 0) or -1
        for i = 0, self.count - 1 do
            if self.known[i] and (not term.server or self.places[term.server] == i) then
                terms[#terms + 1] = { weight, slope, past, i, features }
            end
        end
    end
    self.terms, self.term_count = ffi.new("harvest_term[?]", #terms), #terms
    for i, term in ipairs(terms) do self.terms[i - 1] = term end
end

local function read_rule(self, rule, names)
    check(type(rule) == "table" and rules.by_name[rule.kind], "unknown rule")
    self.rule, self.spread, self.sites = rule.kind, 1, {}
    self.weights = ffi.new("double[?]", #names)
    if rule.kind == "random_weights" then
        self.every, self.spread = number(rule.every, "every", 1), number(rule.spread, "spread", 1)
    elseif rule.kind == "thresholds" then
        self.home = check(type(rule.home) == "string" and rule.home, "the rule has no home")
    end
    for i, name in ipairs(names) do
        self.weights[i - 1] = number((rule.weights or {})[name] or 1, "a weight", 1e-300)
        local site = (rule.sites or {})[name]
        for key in pairs(site and KEEPS_TO_ITSELF or {}) do number(site[key], key) end
        self.sites[i - 1] = site or KEEPS_TO_ITSELF
    end
end

local function read_requests(self, kinds, names)
    local last = check(kinds[#kinds], "it has no requests")
    check(not last.route and not next(last.when or {}), "the last of requests is not for all")
    for _, kind in ipairs(kinds) do
        kind.costs = ffi.new("double[?]", 2 * #names)
        for i, name in ipairs(names) do
            kind.costs[2 * i - 2] = number(kind.work[name] or 0, "work")
            kind.costs[2 * i - 1] = number((kind.risk or {})[name] or 0, "risk")
        end
    end
    self.costs_of = routes.index(kinds)
end

return function(text, names)
    local spec = without_nulls(cjson.decode(text))
    check(type(spec) == "table" and spec.system == "nginx", "it is not an nginx policy")
    check((spec.format or 1) == 1, "its format is newer than this balancer")
    for key in pairs(spec) do check(KEYS[key], "unknown key " .. tostring(key)) end

    local self, listed = { count = #names, places = {}, known = ffi.new("bool[?]", #names) }, {}
    for _, name in ipairs(spec.servers or names) do listed[name] = true end
    for i, name in ipairs(names) do
        self.places[name], self.known[i - 1] = i - 1, listed[name] or false
        self.has_strangers = self.has_strangers or not listed[name]
    end
    self.explore = number(spec.explore or 0, "explore", 0, 1)
    read_terms(self, spec, listed)
    read_rule(self, spec.rule, names)
    read_requests(self, spec.requests or { { work = {} } }, names)
    return self
end
