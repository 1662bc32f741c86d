-- Finds which of a policy's request types a request is of.
--
-- The routes form a tree: the method first, and then a level for each segment of the path. A node
-- lists the types that could apply there, in the policy's order, and the first whose `when` holds wins.
local find = string.find
local sub = string.sub

-- A route has at most this many segments.
local DEPTH = 4

local function new_node()
    return { below = {} }
end

-- Returns the node of a route such as "GET /users/*", and makes it if it is new.
local function node_of(tree, route)
    local method, path = route:match("^(%S+) (/.*)$")
    assert(method, "a route is a method and a path")
    local parts = { method }
    for segment in path:gmatch("/([^/]*)") do
        table.insert(parts, segment)
    end
    local node = tree
    for level = 1, math.min(#parts, 1 + DEPTH) do
        node.below[parts[level]] = node.below[parts[level]] or new_node()
        node = node.below[parts[level]]
    end
    return node
end

-- The types under `node` for the part of the path that starts at `from`. A name wins over `*`.
local function search(node, path, from, depth)
    if not node then return nil end
    if not from or depth == DEPTH then return node.types end
    local slash = find(path, "/", from, true)
    local segment = sub(path, from, slash and slash - 1 or -1)
    local rest = slash and slash + 1
    return search(node.below[segment], path, rest, depth + 1)
        or search(node.below["*"], path, rest, depth + 1)
end

local function before(text, mark)
    local place = find(text, mark, 1, true)
    return place and sub(text, 1, place - 1) or text
end

local function types_on_route(tree, variables)
    local path = before(before(variables.request_uri or "/", "?"), ";")
    return search(tree.below[variables.request_method], path, 2, 0)
        or search(tree.below["*"], path, 2, 0)
end

-- A type's `when` as a list, which is faster to run through than a table of names.
local function conditions_of(request_type)
    local conditions = {}
    for name, value in pairs(request_type.when or {}) do
        assert(type(name) == "string" and type(value) == "string", "`when` holds text")
        table.insert(conditions, { variable = name, value = value })
    end
    return conditions
end

local function all_hold(conditions, variables)
    for index = 1, #conditions do
        local condition = conditions[index]
        if variables[condition.variable] ~= condition.value then return false end
    end
    return true
end

-- The types whose route is this node, and those that have no route.
local function types_at(node, types)
    local found = {}
    for _, request_type in ipairs(types) do
        if request_type.node == node or not request_type.node then
            table.insert(found, request_type)
        end
    end
    return found
end

-- Returns a function from Nginx's variables to the costs of the first type that matches.
local function index(types)
    local tree = new_node()
    for _, request_type in ipairs(types) do
        request_type.conditions = conditions_of(request_type)
        request_type.node = request_type.route and node_of(tree, request_type.route)
    end
    for _, request_type in ipairs(types) do
        local node = request_type.node
        if node and not node.types then
            node.types = types_at(node, types)
        end
    end
    local anywhere = types_at(nil, types)
    local has_routes = #anywhere < #types

    return function(variables)
        local among = has_routes and types_on_route(tree, variables) or anywhere
        -- The last type is for all other requests.
        for position = 1, #among - 1 do
            if all_hold(among[position].conditions, variables) then
                return among[position].costs
            end
        end
        return among[#among].costs
    end
end

return { index = index }
