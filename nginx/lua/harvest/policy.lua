-- The Lua interpreter of balancing policies. Its twin is harvest/balancing/policy/interpreter.py.
--
-- For each request it brings every server's features up to date, adds up the policy's terms into a
-- score for each server, lets the rule turn scores into chances, and draws one. Arrays count from 0.
local ffi = require "ffi"
local read_program = require "harvest.program"
local rules = require "harvest.rules"

local exp = math.exp
local floor = math.floor
local max = math.max
local min = math.min

-- These are as in Nginx's least_time.
local NEW_SAMPLE_WEIGHT = 0.05
local BUCKET_SECONDS = 0.02
local SLOWEST_AVERAGE = 5
local SECONDS_TO_HALVE = 11
-- These are as in Finagle's Peak-EWMA.
local DECAY_SECONDS = 10
local UNHEARD_PENALTY = 1e6

-- A history is what all workers know of a server, and a server is one worker's view of it.
ffi.cdef [[
typedef struct { double average, peak, heard_at, failures, ended_at, reported; } harvest_history;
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

-- Make a policy of a file's text, for the servers with these names. Raises if it cannot be run.
function Policy.new(text, names)
    local self = read_program(text, names)
    self.turns = 0
    self.servers = ffi.new("harvest_server[?]", #names)
    for place = 0, #names - 1 do
        self.servers[place].one = 1
    end
    return setmetatable(self, Policy)
end

-- The share of a server's latest attempts that failed. It fades while the server is not used.
local function failing(history, now)
    return history.failures * exp((history.ended_at - now) / DECAY_SECONDS)
end

local function observe_latency(history, latency, now)
    if history.average > 0 then
        history.average = history.average + NEW_SAMPLE_WEIGHT * (latency - history.average)
    else
        history.average = latency
    end

    local kept = exp((history.heard_at - now) / DECAY_SECONDS)
    local peak = history.peak * kept
    if latency > peak then
        history.peak = latency
    else
        history.peak = peak + latency * (1 - kept)
    end
    history.heard_at = now
end

-- Learn how an attempt ended. A failure's latency is left out, so that it does not pass for speed.
function Policy.observe(history, latency, failed, now)
    local failures = failing(history, now)
    local sample = failed and 1 or 0
    history.failures = failures + NEW_SAMPLE_WEIGHT * (sample - failures)
    history.ended_at = now
    if not failed then
        observe_latency(history, latency, now)
    end
end

local function read_times(server, history, now)
    local silence = now - history.heard_at
    local average = history.average * 0.5 ^ floor(silence / SECONDS_TO_HALVE)
    local rounded_up = floor(average / BUCKET_SECONDS + 1) * BUCKET_SECONDS
    server.average_time = min(rounded_up, SLOWEST_AVERAGE)
    if history.peak == 0 and server.connections > 0 then
        server.peak_ewma = UNHEARD_PENALTY
    else
        server.peak_ewma = history.peak * exp(-silence / DECAY_SECONDS)
    end
end

local function read_features(self, histories, variables, now)
    local costs = self.costs_of(variables)
    for place = 0, self.count - 1 do
        local server = self.servers[place]
        local history = histories[place]
        server.score = 0
        server.reported = history.reported
        server.work = costs[place].work
        server.risk = costs[place].risk
        server.failing = failing(history, now)
        if self.reads_times then
            read_times(server, history, now)
        end
    end
end

local function add_terms(self)
    for index = 0, self.term_count - 1 do
        local term = self.terms[index]
        local server = self.servers[term.server]
        local features = server.features
        local value = term.weight * max(term.slope * server.connections - term.past, 0)
        value = value * features[term.features[0]] * features[term.features[1]]
        value = value * features[term.features[2]] * features[term.features[3]]
        server.score = server.score + value
    end
end

-- Lay the chances end to end, and take the one that a draw from 0 to 1 falls in.
local function draw_server(self, left)
    local chosen
    for place = 0, self.count - 1 do
        local chance = self.servers[place].chance
        if chance > 0 and left >= 0 then
            chosen = place
            left = left - chance
        end
    end
    return chosen
end

-- The caller has set `connections` and `available` in each of self.servers. Returns a server's
-- place and its propensity, or nil if the policy will use none.
function Policy:choose(histories, variables, now, draw)
    if self.every and self.turns % self.every == 0 then
        for place = 0, self.count - 1 do
            self.servers[place].factor = draw()
        end
    end
    self.turns = self.turns + 1

    read_features(self, histories, variables, now)
    add_terms(self)
    rules.weigh(self, variables)
    local place = draw_server(self, draw())
    if not place then return nil end
    return place, self.servers[place].chance
end

return Policy
