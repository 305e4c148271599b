# Learns the unknown force on a mass from its trajectories. The model is a struct of layers, and the loss fills
# a buffer in a loop, as a simulation is written.
#
#     julia examples/oscillator.jl [steps]

Base.identify_package("DeviceRules") === nothing && include("../rules/load.jl")

using DeviceRules, Printf, Random

struct Dense{W,B,F}
    weight::W
    bias::B
    activation::F
end
Dense(inputs::Int, outputs::Int, activation) = Dense(randn(outputs, inputs) / sqrt(inputs), zeros(outputs), activation)
(layer::Dense)(x) = layer.activation.(layer.weight * x .+ layer.bias)

struct Force{H,O}
    hidden::H
    output::O
end
(force::Force)(state) = force.output(force.hidden(state))

"Positions and velocities over time, from each column of `start`."
function simulate(force, start; turns = 20, dt = 0.1)
    path = similar(force(start), 2, size(start, 2), turns + 1)
    path[:, :, 1] = start
    for t in 1:turns
        state = path[:, :, t]
        state[2:2, :] .+= dt .* force(state)
        @views state[1, :] .+= dt .* state[2, :]
        path[:, :, t+1] = state
    end
    return path
end

"A damped pendulum's."
true_force(state) = -2 .* sin.(state[1:1, :]) .- 0.3 .* state[2:2, :]

misfit(force, start) = sum(abs2, simulate(force, start) - simulate(true_force, start)) / size(start, 2)

arrays(model) = [getfield(layer, name) for layer in (model.hidden, model.output) for name in (:weight, :bias)]

function train!(model, start, steps)
    velocities = zero.(arrays(model))
    for _ in 1:steps
        (grad,) = gradient(model -> misfit(model, start), model)
        for (array, velocity, slope) in zip(arrays(model), velocities, arrays(grad))
            velocity .= 0.9 .* velocity .- 0.002 .* clamp.(slope, -1, 1)
            array .+= velocity
        end
    end
end

Random.seed!(1)
model = Force(Dense(2, 16, tanh), Dense(16, 1, identity))
seen, unseen = 3 .* rand(2, 32) .- 1.5, 3 .* rand(2, 32) .- 1.5
before = misfit(model, unseen)
train!(model, seen, parse(Int, get(ARGS, 1, "500")))
@printf("misfit on unseen starts: %.4f before training, %.4f after\n", before, misfit(model, unseen))
