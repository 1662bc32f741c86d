-- Reads upstream blocks from the file that Nginx has just read.
--
-- Nginx does not tell Lua its `server` lines, and a second copy of them would go stale when someone
-- marks a server `down`. So the balancer parses the same text, at each start and reload.
local system = require "harvest.system"

local DAY = 86400
local SECONDS_BY_UNIT = {
    [""] = 1, s = 1, m = 60, h = 3600, d = DAY, w = 7 * DAY, M = 30 * DAY, y = 365 * DAY,
}

local M = {}

-- Returns the word or punctuation that follows `from`, and where it ends. Comments are passed over.
local function next_token(text, from)
    local start = text:find("%S", from)
    if not start then return nil end
    local first = text:sub(start, start)
    if first == "#" then
        return next_token(text, text:find("\n", start, true) or #text + 1)
    end
    if first == ";" or first == "{" or first == "}" then
        return first, start + 1
    end
    if first == '"' or first == "'" then
        return text:match("([^" .. first .. "]*).?()", start + 1)
    end
    return text:match("([^%s;{]+)()", start)
end

-- Returns the directives up to the end of a block. Each is a list of words, with any `block` inside.
local function parse_block(text, from)
    local directives = {}
    local words = {}
    while true do
        local token, past = next_token(text, from)
        if not token or token == "}" then return directives, past or #text + 1 end
        if token == "{" and words[1]:find("_by_lua_block$") then
            past = text:match("%b{}()", past - 1)
        elseif token == "{" then
            words.block, past = parse_block(text, past)
        end
        if token == ";" or token == "{" then
            table.insert(directives, words)
            words = {}
        else
            table.insert(words, token)
        end
        from = past
    end
end

local function seconds(duration)
    local total = 0
    for count, unit in duration:gmatch("(%d+)(%a?)") do
        total = total + count * SECONDS_BY_UNIT[unit]
    end
    return total
end

-- Returns the address as a log shows it, or nil for a host name, which Lua cannot connect to.
local function full_address(address)
    if address:find("^unix:") then return address end
    local host, port = address:match("^(%d+%.%d+%.%d+%.%d+)(.*)$")
    if not host then
        host, port = address:match("^(%b[])(.*)$")
    end
    if port == "" then return host .. ":80" end
    return port and port:find("^:%d+$") and address or nil
end

local function read_server(words)
    local parameters = {}
    for i = 3, #words do
        local name, value = words[i]:match("^([^=]*)=?(.*)$")
        parameters[name] = value
    end
    return {
        written = words[2],
        address = full_address(words[2]),
        down = parameters.down ~= nil or parameters.drain ~= nil,
        backup = parameters.backup ~= nil,
        max_fails = tonumber(parameters.max_fails or 1),
        max_conns = tonumber(parameters.max_conns or 0),
        fail_timeout = seconds(parameters.fail_timeout or "10s"),
    }
end

local function read_upstream(directive)
    local upstream = { name = directive[2], servers = {}, zone = false, lua = false }
    local listed = {}
    for _, words in ipairs(directive.block) do
        if words[1] == "server" then
            local server = read_server(words)
            if not server.address then
                upstream.problem = server.written .. " is not an IP address"
            elseif listed[server.address] then
                upstream.problem = server.written .. " is listed twice"
            end
            listed[server.address or false] = true
            table.insert(upstream.servers, server)
        elseif words[1] == "include" then
            upstream.problem = "it includes another file"
        elseif words[1] == "zone" then
            upstream.zone = true
        elseif words[1] == "balancer_by_lua_block" then
            upstream.lua = true
        end
    end
    return upstream
end

local function collect_upstreams(directives, found)
    for _, directive in ipairs(directives) do
        if directive[1] == "upstream" and directive.block then
            table.insert(found, read_upstream(directive))
        elseif directive[1] == "http" and directive.block then
            collect_upstreams(directive.block, found)
        end
    end
    return found
end

-- Each upstream has its `name`, its `servers`, whether it has a `zone` and uses `lua`, and any
-- `problem` that keeps the balancer from running it.
function M.upstreams(path)
    local text = assert(system.read_file(path))
    return collect_upstreams(parse_block(text, 1), {})
end

return M
