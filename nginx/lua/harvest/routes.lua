-- Finds which of a policy's request types a request is of.
local find, sub = string.find, string.sub

-- A route is the method and this many segments of the path.
local DEPTH = 4

local function grow(tree, route)
    local method, path = route:match("^(%S+) (/.*)$")
    local parts = { (assert(method, "a route is a method and a path")) }
    for segment in path:gmatch("/([^/]*)") do parts[#parts + 1] = segment end
    for i = 1, math.min(#parts, 1 + DEPTH) do
        tree.below[parts[i]] = tree.below[parts[i]] or { below = {} }
        tree = tree.below[parts[i]]
    end
    return tree
end

-- The types under `node` for the path from `from` on. A name wins over `*`.
local function search(node, path, from, depth)
    if not node or not from or depth == DEPTH then return node and node.kinds end
    local slash = find(path, "/", from, true)
    local segment, rest = sub(path, from, slash and slash - 1 or -1), slash and slash + 1
    return search(node.below[segment], path, rest, depth + 1)
        or search(node.below["*"], path, rest, depth + 1)
end

local function before(text, mark)
    local place = find(text, mark, 1, true)
    return place and sub(text, 1, place - 1) or text
end

local function holds(tests, variables)
    for i = 1, #tests, 2 do
        if variables[tests[i]] ~= tests[i + 1] then return false end
    end
    return true
end

-- Returns a function from Nginx's variables to the costs of the first type that matches.
local function index(kinds)
    local tree, anywhere = { below = {} }, {}
    for _, kind in ipairs(kinds) do
        kind.tests = {}
        for name, value in pairs(kind.when or {}) do
            assert(type(name) == "string" and type(value) == "string", "`when` holds text")
            table.insert(kind.tests, name)
            table.insert(kind.tests, value)
        end
        kind.node = kind.route and grow(tree, kind.route)
        if not kind.node then anywhere[#anywhere + 1] = kind end
    end
    for _, kind in ipairs(kinds) do
        if kind.node and not kind.node.kinds then
            kind.node.kinds = {}
            for _, other in ipairs(kinds) do
                if (other.node or kind.node) == kind.node then table.insert(kind.node.kinds, other) end
            end
        end
    end

    local has_routes = #anywhere < #kinds
    return function(variables)
        local among = anywhere
        if has_routes then
            local path = before(before(variables.request_uri or "/", "?"), ";")
            among = search(tree.below[variables.request_method], path, 2, 0)
                or search(tree.below["*"], path, 2, 0)
                or anywhere
        end
        for i = 1, #among - 1 do
            if holds(among[i].tests, variables) then return among[i].costs end
        end
        return among[#among].costs
    end
end

return { index = index }
