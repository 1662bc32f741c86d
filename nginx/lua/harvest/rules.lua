-- Turns the servers' scores into their chances.
local huge, max, min = math.huge, math.max, math.min

-- Each rule gives the servers a mass. One that it may not use has an infinite score.
local RULES = {}

function RULES.lowest(policy, servers, last, least)
    for i = 0, last do
        if servers[i].score == least then servers[i].chance = policy.weights[i] end
    end
end

-- Nginx's smooth weighted round robin, among the lowest scores.
function RULES.rotation(policy, servers, last, least)
    local total, next_up = 0, -1
    for i = 0, last do
        local server = servers[i]
        if server.score == least then
            server.credit, total = server.credit + policy.weights[i], total + policy.weights[i]
            if next_up < 0 or server.credit > servers[next_up].credit then next_up = i end
        end
    end
    servers[next_up].credit, servers[next_up].chance = servers[next_up].credit - total, 1
end

function RULES.weighted(policy, servers, last)
    for i = 0, last do
        local server = servers[i]
        if server.score < huge then
            server.chance = max(server.score, 0) * policy.spread ^ server.factor
        end
    end
end

RULES.random_weights = RULES.weighted

function RULES.best_of_two(policy, servers, last, least)
    local weights, total, candidates = policy.weights, 0, 0
    for i = 0, last do
        if servers[i].score < huge then total, candidates = total + weights[i], candidates + 1 end
    end
    if candidates == 1 then return RULES.lowest(policy, servers, last, least) end
    -- Highest score first. Scores change little between requests, so insertion is nearly free.
    local ranked = policy.ranked or { [0] = 0 }
    policy.ranked = ranked
    for i = 1, last do
        local server, place = ranked[i] or i, i
        while place > 0 and servers[ranked[place - 1]].score < servers[server].score do
            ranked[place], place = ranked[place - 1], place - 1
        end
        ranked[place] = server
    end
    -- A server wins if it is drawn first and the second scores higher, or is drawn second and the
    -- first scores no lower.
    local start, higher_weight, higher_odds = 0, 0, 0
    while start <= last do
        local level, past, tied_weight, tied_odds = servers[ranked[start]].score, start, 0, 0
        repeat
            local weight = weights[ranked[past]]
            tied_weight, tied_odds = tied_weight + weight, tied_odds + weight / (total - weight)
            past = past + 1
        until past > last or servers[ranked[past]].score ~= level
        if level < huge then
            for place = start, past - 1 do
                local weight = weights[ranked[place]]
                local odds = weight / (total - weight)
                local as_second = weight * (higher_odds + (tied_odds - odds))
                servers[ranked[place]].chance = odds * higher_weight + as_second
            end
            higher_weight, higher_odds = higher_weight + tied_weight, higher_odds + tied_odds
        end
        start = past
    end
end

function RULES.thresholds(policy, servers, last, least, variables)
    local place = policy.places[variables[policy.home] or false]
    if not place or servers[place].score == huge then
        return RULES.lowest(policy, servers, last, least)
    end
    local home, site = servers[place], policy.sites[place]
    local reference, stays = site.reference == "least" and least or 0, true
    for i = 0, home.score - reference > site.send_above and last or -1 do
        if servers[i].score - reference < site.margin then
            local taker = servers[i].score < policy.sites[i].accept_below and servers[i] or home
            taker.chance, stays = taker.chance + 1, false
        end
    end
    if stays then home.chance = 1 end
end

-- Unknown servers compete with the policy's choice on open connections.
local function admit_strangers(policy, servers, last)
    local known, tied, fewest, kept = 0, 0, huge, 0
    for i = 0, last do
        local server = servers[i]
        if server.available and policy.known[i] then
            known = known + 1
        elseif server.available and server.connections <= fewest then
            tied, fewest = server.connections == fewest and tied + 1 or 1, server.connections
        end
    end
    for i = 0, last do
        local server = servers[i]
        if server.connections >= fewest then
            server.chance = server.connections == fewest and server.chance * known / (known + tied) or 0
        end
        kept = kept + server.chance
    end
    for i = 0, last do
        local server = servers[i]
        if server.available and not policy.known[i] and server.connections == fewest then
            server.chance = (1 - kept) / tied
        end
    end
end

local function weigh(policy, variables)
    local servers, last, least, candidates, total = policy.servers, policy.count - 1, huge, 0, 0
    for i = 0, last do
        local server = servers[i]
        if server.available then candidates = candidates + 1 end
        if not (server.available and policy.known[i]) then server.score = huge end
        server.chance, least = 0, min(least, server.score)
    end
    if least < huge then RULES[policy.rule](policy, servers, last, least, variables) end
    for i = 0, last do total = total + servers[i].chance end
    for i = 0, total > 0 and last or -1 do servers[i].chance = servers[i].chance / total end
    if policy.has_strangers then admit_strangers(policy, servers, last) end
    for i = 0, policy.explore > 0 and last or -1 do
        local server = servers[i]
        if server.available then
            server.chance = server.chance + policy.explore * (1 / candidates - server.chance)
        end
    end
end

return { weigh = weigh, by_name = RULES }
