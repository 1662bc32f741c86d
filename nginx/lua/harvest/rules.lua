-- Turns the servers' scores into their chances of being chosen.
--
-- A rule is given the policy, its servers, the last server's place, the lowest score and Nginx's
-- variables. It sets chances in any proportion, and `weigh` scales them to sum to 1.
local max = math.max
local min = math.min

-- The score of a server that the rule may not use.
local UNUSABLE = math.huge

local RULES = {}

function RULES.lowest(policy, servers, last, least)
    for place = 0, last do
        if servers[place].score == least then
            servers[place].chance = policy.weights[place]
        end
    end
end

-- This is Nginx's smooth weighted round robin, among the lowest scores. Each earns its weight in
-- credit, and the richest is chosen and pays for all.
function RULES.rotation(policy, servers, last, least)
    local total = 0
    local richest = -1
    for place = 0, last do
        local server = servers[place]
        if server.score == least then
            server.credit = server.credit + policy.weights[place]
            total = total + policy.weights[place]
            if richest < 0 or server.credit > servers[richest].credit then
                richest = place
            end
        end
    end
    servers[richest].credit = servers[richest].credit - total
    servers[richest].chance = 1
end

function RULES.weighted(policy, servers, last)
    for place = 0, last do
        local server = servers[place]
        if server.score < UNUSABLE then
            server.chance = max(server.score, 0) * policy.spread ^ server.factor
        end
    end
end

RULES.random_weights = RULES.weighted

-- The places, highest score first. Scores change little between requests, so an insertion sort of
-- the last order is nearly free.
local function rank(policy, servers, last)
    policy.ranked = policy.ranked or { [0] = 0 }
    local ranked = policy.ranked
    for index = 1, last do
        local place = ranked[index] or index
        local slot = index
        while slot > 0 and servers[ranked[slot - 1]].score < servers[place].score do
            ranked[slot] = ranked[slot - 1]
            slot = slot - 1
        end
        ranked[slot] = place
    end
    return ranked
end

-- Two servers are drawn by weight, and the lower score wins. The exact chances come from one pass
-- down the ranking, a run of tied servers at a time. A server wins if it is drawn first and the
-- second scores higher, or if it is drawn second and the first scores no lower.
function RULES.best_of_two(policy, servers, last, least)
    local weights = policy.weights
    local total = 0
    local candidates = 0
    for place = 0, last do
        if servers[place].score < UNUSABLE then
            total = total + weights[place]
            candidates = candidates + 1
        end
    end
    if candidates == 1 then return RULES.lowest(policy, servers, last, least) end

    local ranked = rank(policy, servers, last)
    local higher_weight = 0
    local higher_odds = 0
    local run_start = 0
    while run_start <= last do
        local score = servers[ranked[run_start]].score
        local run_end = run_start
        local tied_weight = 0
        local tied_odds = 0
        repeat
            local weight = weights[ranked[run_end]]
            tied_weight = tied_weight + weight
            tied_odds = tied_odds + weight / (total - weight)
            run_end = run_end + 1
        until run_end > last or servers[ranked[run_end]].score ~= score

        if score < UNUSABLE then
            for index = run_start, run_end - 1 do
                local weight = weights[ranked[index]]
                local odds = weight / (total - weight)
                local as_first = odds * higher_weight
                local as_second = weight * (higher_odds + (tied_odds - odds))
                servers[ranked[index]].chance = as_first + as_second
            end
            higher_weight = higher_weight + tied_weight
            higher_odds = higher_odds + tied_odds
        end
        run_start = run_end
    end
end

-- A request stays at its home site, unless that is busy enough to offer it to a quieter one.
function RULES.thresholds(policy, servers, last, least, variables)
    local home_place = policy.places[variables[policy.home] or false]
    if not home_place or servers[home_place].score == UNUSABLE then
        return RULES.lowest(policy, servers, last, least)
    end
    local home = servers[home_place]
    local site = policy.sites[home_place]
    local reference = site.reference == "least" and least or 0

    local was_offered = false
    if home.score - reference > site.send_above then
        for place = 0, last do
            local server = servers[place]
            if server.score - reference < site.margin then
                local accepts = server.score < policy.sites[place].accept_below
                local taker = accepts and server or home
                taker.chance = taker.chance + 1
                was_offered = true
            end
        end
    end
    if not was_offered then
        home.chance = 1
    end
end

-- Returns how many available servers the policy knows, the fewest connections that an unknown one
-- has, and how many unknown ones have that few.
local function survey_unknown(policy, servers, last)
    local known = 0
    local fewest = math.huge
    local tied = 0
    for place = 0, last do
        local server = servers[place]
        if server.available and policy.known[place] then
            known = known + 1
        elseif server.available and server.connections < fewest then
            fewest = server.connections
            tied = 1
        elseif server.available and server.connections == fewest then
            tied = tied + 1
        end
    end
    return known, fewest, tied
end

-- Servers that the policy does not know compete with its choice on open connections.
local function admit_unknown(policy, servers, last)
    local known, fewest, tied = survey_unknown(policy, servers, last)
    local kept = 0
    for place = 0, last do
        local server = servers[place]
        if server.connections == fewest then
            server.chance = server.chance * known / (known + tied)
        elseif server.connections > fewest then
            server.chance = 0
        end
        kept = kept + server.chance
    end
    for place = 0, last do
        local server = servers[place]
        if server.available and not policy.known[place] and server.connections == fewest then
            server.chance = (1 - kept) / tied
        end
    end
end

local function normalise(servers, last)
    local total = 0
    for place = 0, last do
        total = total + servers[place].chance
    end
    if total == 0 then return end
    for place = 0, last do
        servers[place].chance = servers[place].chance / total
    end
end

-- Spread a share of the requests evenly over the available servers.
local function explore(servers, last, share, available)
    for place = 0, last do
        local server = servers[place]
        if server.available then
            server.chance = server.chance + share * (1 / available - server.chance)
        end
    end
end

-- Set every server's chance. They sum to 1, or are all 0 if the policy will use no server.
local function weigh(policy, variables)
    local servers = policy.servers
    local last = policy.count - 1
    local least = UNUSABLE
    local available = 0
    for place = 0, last do
        local server = servers[place]
        if server.available then
            available = available + 1
        end
        if not (server.available and policy.known[place]) then
            server.score = UNUSABLE
        end
        server.chance = 0
        least = min(least, server.score)
    end

    if least < UNUSABLE then
        policy.rule(policy, servers, last, least, variables)
    end
    normalise(servers, last)
    if policy.has_unknown_servers then
        admit_unknown(policy, servers, last)
    end
    if policy.explore > 0 then
        explore(servers, last, policy.explore, available)
    end
end

return { weigh = weigh, by_name = RULES }
