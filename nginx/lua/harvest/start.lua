-- Sets the balancer up, in Nginx's master process, at each start and reload.
local config = require "harvest.config"
local Upstream = require "harvest.upstream"

-- Workers may lack the right to read Lua files, so all are loaded here.
require "harvest.balancer"
require "harvest.control"

-- `options.include` has the upstream blocks, and `options.folder` a policy file for each. The
-- testbed gives all its upstreams the `one_policy`, which knows the servers `by_position`.
return function(options)
    for _, block in ipairs(config.upstreams(options.include)) do
        if block.lua and block.problem then
            ngx.log(ngx.ERR, "harvest: the upstream ", block.name, " runs round robin, since ",
                block.problem)
        elseif block.lua then
            local names = {}
            for position, server in ipairs(block.servers) do
                names[position] = options.by_position and tostring(position) or server.address
            end
            local policy_name = options.one_policy or block.name
            Upstream.add(block, names, options.folder .. "/" .. policy_name .. ".json")
        end
    end
end
