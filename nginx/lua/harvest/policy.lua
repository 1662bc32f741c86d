-- The Lua interpreter of balancing policies. Its twin is harvest/policies/balancing.py.
local cjson = require "cjson"

local FEATURES = { connections = true, average_time = true, peak_ewma = true }
-- As in Nginx's least_time.
local NEW_SAMPLE_WEIGHT, BUCKET, SLOWEST_AVERAGE, SECONDS_TO_HALVE = 0.05, 0.02, 5, 11
-- As in Finagle's Peak-EWMA.
local PEAK_DECAY, UNHEARD_PENALTY = 10, 1e6

local function normalised(mass)
    local total = 0
    for i = 1, #mass do total = total + mass[i] end
    for i = 1, #mass do mass[i] = total > 0 and mass[i] / total or 0 end
    return mass
end

-- A rule turns the servers' scores into their chances.
local rules = {}

function rules.lowest(score)
    local least, mass = math.min(unpack(score)), {}
    for i = 1, #score do mass[i] = score[i] == least and 1 or 0 end
    return normalised(mass)
end

-- Nginx's smooth weighted round robin, among the lowest scores.
function rules.rotation(score, servers)
    local least, chance, total, next_up = math.min(unpack(score)), {}, 0, nil
    for i, server in ipairs(servers) do
        chance[i] = 0
        if score[i] == least then
            server.credit, total = server.credit + server.weight, total + server.weight
            if not next_up or server.credit > servers[next_up].credit then next_up = i end
        end
    end
    servers[next_up].credit, chance[next_up] = servers[next_up].credit - total, 1
    return chance
end

function rules.weighted(score, servers)
    local mass = {}
    for i = 1, #score do mass[i] = math.max(score[i], 0) * servers[i].factor end
    return normalised(mass)
end

rules.random_weights = rules.weighted

function rules.best_of_two(score, servers)
    if #servers == 1 then return { 1 } end
    local total, chance = 0, {}
    for i = 1, #servers do total, chance[i] = total + servers[i].weight, 0 end
    for i, first in ipairs(servers) do
        for j, second in ipairs(servers) do
            if i ~= j then
                local winner = score[i] < score[j] and i or j
                local pair = first.weight / total * second.weight / (total - first.weight)
                chance[winner] = chance[winner] + pair
            end
        end
    end
    return chance
end

local function score_of(server, now)
    local silence = now - server.heard_at
    local average = server.average * 0.5 ^ math.floor(silence / SECONDS_TO_HALVE)
    server.average_time = math.min(math.floor(average / BUCKET + 1) * BUCKET, SLOWEST_AVERAGE)
    local unheard = server.peak == 0 and server.connections > 0
    server.peak_ewma = unheard and UNHEARD_PENALTY or server.peak * math.exp(-silence / PEAK_DECAY)

    local total = 0
    for _, term in ipairs(server.terms) do
        local value = term.weight
        for _, name in ipairs(term.features) do value = value * server[name] end
        total = total + value
    end
    return total
end

local Policy = {}
Policy.__index = Policy

-- Read a policy file for the servers with these names. Raises if it cannot be run.
function Policy.load(path, names)
    local file = assert(io.open(path))
    local spec = cjson.decode(file:read("*a"))
    file:close()
    assert((spec.format or 1) == 1 and spec.system == "nginx", path .. ": not an nginx policy")
    assert(rules[spec.rule.kind], path .. ": unknown rule")

    local servers, by_name = {}, {}
    for i, name in ipairs(names) do
        local weight = (spec.rule.weights or {})[name] or 1
        servers[i] = {
            name = name, weight = weight, terms = {},
            connections = 0, average = 0, peak = 0, heard_at = 0, credit = 0, factor = 1,
        }
        by_name[name] = servers[i]
    end
    local other_servers = path .. ": the policy is for other servers"
    assert(#(spec.servers or names) == #names, other_servers)
    for _, name in ipairs(spec.servers or {}) do assert(by_name[name], other_servers) end
    for _, term in ipairs(spec.score) do
        term.features = term.features or {}
        assert(type(term.weight) == "number", path .. ": a term has no weight")
        for _, name in ipairs(term.features) do
            assert(FEATURES[name], path .. ": unknown feature " .. name)
        end
        local targets = term.server and { (assert(by_name[term.server], other_servers)) } or servers
        for _, server in ipairs(targets) do table.insert(server.terms, term) end
    end
    return setmetatable({ rule = spec.rule, servers = servers, requests = 0 }, Policy)
end

-- Learn of a response.
function Policy.observe(server, latency, now)
    local average, kept = server.average, math.exp((server.heard_at - now) / PEAK_DECAY)
    local peak = server.peak * kept
    server.average = average > 0 and average + NEW_SAMPLE_WEIGHT * (latency - average) or latency
    server.peak = latency > peak and latency or peak + latency * (1 - kept)
    server.heard_at = now
end

-- Choose among `candidates`, some of self.servers, whose connections the caller has set.
-- Returns the server and its propensity, or nil if the policy will use none of them.
function Policy:choose(candidates, now, draw)
    local rule = self.rule
    if rule.kind == "random_weights" and self.requests % rule.every == 0 then
        for _, server in ipairs(self.servers) do server.factor = rule.spread ^ draw() end
    end
    self.requests = self.requests + 1

    local score = {}
    for i, server in ipairs(candidates) do score[i] = score_of(server, now) end
    local chance = rules[rule.kind](score, candidates)
    local target, passed, chosen = draw(), 0, nil
    for i = 1, #chance do
        if chance[i] > 0 then
            chosen, passed = i, passed + chance[i]
            if passed > target then break end
        end
    end
    return candidates[chosen], chance[chosen]
end

return Policy
