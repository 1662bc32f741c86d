-- The Lua interpreter of balancing policies. Its twin is harvest/balancing/policy/interpreter.py.
-- Arrays of servers count from 0.
local ffi = require "ffi"
local read_program = require "harvest.program"
local rules = require "harvest.rules"

local exp, floor, max, min = math.exp, math.floor, math.max, math.min

-- As in Nginx's least_time.
local NEW_SAMPLE_WEIGHT, BUCKET, SLOWEST_AVERAGE, SECONDS_TO_HALVE = 0.05, 0.02, 5, 11
-- As in Finagle's Peak-EWMA.
local DECAY, UNHEARD_PENALTY = 10, 1e6

-- The first is what all workers know of a server, and the second is one worker's view of it.
ffi.cdef [[
typedef struct {
    double average, peak, heard_at, failures, ended_at, reported, fails, checked, accessed;
} harvest_history;
typedef struct {
    union {
        struct { double connections, average_time, peak_ewma, failing, reported, work, risk, one; };
        double features[8];
    };
    double credit, factor, score, chance;
    bool available;
} harvest_server;
]]

local Policy = {}
Policy.__index = Policy

-- A policy file's text, for the servers with these names. Raises if it cannot be run.
function Policy.new(text, names)
    local self = read_program(text, names)
    self.servers, self.turns = ffi.new("harvest_server[?]", #names), 0
    for i = 0, #names - 1 do self.servers[i].one = 1 end
    return setmetatable(self, Policy)
end

-- Learn how an attempt ended.
function Policy.observe(history, latency, failed, now)
    local failures = history.failures * exp((history.ended_at - now) / DECAY)
    history.failures = failures + NEW_SAMPLE_WEIGHT * ((failed and 1 or 0) - failures)
    history.ended_at = now
    if failed then return end
    local average, kept = history.average, exp((history.heard_at - now) / DECAY)
    local peak = history.peak * kept
    history.average = average > 0 and average + NEW_SAMPLE_WEIGHT * (latency - average) or latency
    history.peak = latency > peak and latency or peak + latency * (1 - kept)
    history.heard_at = now
end

local function read_times(server, history, now)
    local silence = now - history.heard_at
    local average = history.average * 0.5 ^ floor(silence / SECONDS_TO_HALVE)
    server.average_time = min(floor(average / BUCKET + 1) * BUCKET, SLOWEST_AVERAGE)
    local unheard = history.peak == 0 and server.connections > 0
    server.peak_ewma = unheard and UNHEARD_PENALTY or history.peak * exp(-silence / DECAY)
end

local function score(self, histories, variables, now)
    local servers, terms, costs = self.servers, self.terms, self.costs_of(variables)
    for i = 0, self.count - 1 do
        local server, history = servers[i], histories[i]
        server.score, server.reported = 0, history.reported
        server.work, server.risk = costs[2 * i], costs[2 * i + 1]
        server.failing = history.failures * exp((history.ended_at - now) / DECAY)
        if self.reads_times then read_times(server, history, now) end
    end
    for i = 0, self.term_count - 1 do
        local term = terms[i]
        local server, of = servers[term.server], term.features
        local value = term.weight * max(term.slope * server.connections - term.past, 0)
        local features = server.features
        value = value * features[of[0]] * features[of[1]] * features[of[2]] * features[of[3]]
        server.score = server.score + value
    end
end

-- The caller has set each of self.servers' `connections` and `available`. Returns a server's
-- place and its propensity, or nil if the policy will use none.
function Policy:choose(histories, variables, now, draw)
    local servers, last = self.servers, self.count - 1
    if self.every and self.turns % self.every == 0 then
        for i = 0, last do servers[i].factor = draw() end
    end
    self.turns = self.turns + 1
    score(self, histories, variables, now)
    rules.weigh(self, variables)

    local left, chosen = draw(), nil
    for i = 0, last do
        if servers[i].chance > 0 and left >= 0 then chosen, left = i, left - servers[i].chance end
    end
    return chosen, chosen and servers[chosen].chance
end

return Policy
