# `test_rule`: one rule at one point, in both modes, on the strict array.

"""
    test_rule(f, operands...; statics...)
    test_rule(f)

Check the `rrule` and `frule` of `f` at these operands, or at each of its `@samples`: values against
finite differences, each cotangent's type and size, single precision, no element read, no aliasing and no
changed input. Throws an `AssertionError` with a report on a fault, and returns `true` otherwise, so it
fits inside `@test`.
"""
test_rule(f, operand, operands...; statics...) =
    test_rule(Sample(f, Any[operand, operands...], collect(Any, values(statics))))

function test_rule(f::Function)
    home = f isa Primitive ? parentmodule(which(definition, Tuple{typeof(f)})) : parentmodule(f)
    samples = definition(f) === nothing ? [] : filter(sample -> sample.f === f, registry(home).samples)
    isempty(samples) && throw(ArgumentError("`$(sprint(show, f))` has no @samples; give it operands"))
    return all(test_rule, samples)
end

function test_rule(sample::Sample; upload = Strict)
    report = check_rule(sample, upload)
    isempty(faults(report)) && return true
    rule = definition(sample.f)
    names = rule === nothing ? ["static$k" for k in eachindex(sample.statics)] : rule.statics
    statics = join(["$name = $(repr(x))" for (name, x) in zip(names, sample.statics)], ", ")
    call = join([sprint(show, sample.f); repr.(sample.operands)], ", ") * (isempty(statics) ? "" : "; $statics")
    throw(AssertionError("$report\nTo reproduce: test_rule($call)"))
end

isfloating(x) = eltype(x) <: Floating
withprecision(T, x) = isfloating(x) ? convert.(eltype(x) <: Real ? T : Complex{T}, host(x)) : host(x)

"One call of `rrule` and its pullback, with the operands on the device."
function pulled(sample::Sample, operands, upload)
    send(x) = x isa AbstractArray ? upload(Array(x)) : x
    given = map(send, operands)
    result = rrule(sample.f, given..., sample.statics...)
    result === nothing && conclude(:crashed, "There is no rrule for these arguments.")
    value, back = result
    Δ = direction(host(value))
    seed = send(Δ)
    tangents = back(seed)
    if length(tangents) != 1 + length(operands) + length(sample.statics)
        conclude(:wrong_type, "The pullback must give one tangent for the function and one for each argument.")
    end
    cotangents = map(operands, collect(Any, tangents)[2:1+length(operands)]) do x, tangent
        tangent = unthunk(tangent)
        return isfloating(x) && tangent isa AbstractZero ? send(zero(x)) : tangent
    end
    return (; given, value, Δ, seed, cotangents, send)
end

function check_rule(sample::Sample, upload)
    (; f, statics) = sample
    # Differences are taken in double precision, whatever the operands came in.
    operands = Any[withprecision(Float64, x) for x in sample.operands]
    varied = findall(isfloating, operands)
    isempty(varied) && throw(ArgumentError("test_rule: no operand is floating; write 3.0 for 3"))
    at(i, x) = f(setindex!(copy(operands), x, i)..., statics...)
    outcome = Ref{Any}()
    first_run = attempt(() -> outcome[] = pulled(sample, operands, upload), "on the device")
    isfault(first_run) && return Report(sprint(show, f), [first_run])
    (; given, value, Δ, seed, cotangents, send) = outcome[]

    function types()
        for (i, x) in enumerate(operands)
            i in varied && require_type("Cotangent $i", cotangents[i], given[i])
            eltype(x) === Bool && require_type("Cotangent $i", cotangents[i], NoTangent())
        end
    end
    function reverse_mode()
        for i in varied
            expected = numeric_gradient(x -> real(dot(Δ, at(i, x))), operands[i])
            require_close("Cotangent $i", cotangents[i], "finite differences", expected)
        end
    end
    function forward_mode()
        for i in varied
            ẋ = direction(operands[i], 2)
            tangents = setindex!(Any[ZeroTangent() for _ in 0:length(operands)+length(statics)], send(ẋ), i + 1)
            result = frule(tangents, f, given..., statics...)
            result === nothing && conclude(:not_applicable, "There is no frule.")
            tangent = result[2] isa AbstractZero ? zero(host(value)) : result[2]
            expected = slope(t -> at(i, operands[i] + t * ẋ))
            require_close("The tangent from operand $i", tangent, "finite differences", expected)
        end
    end
    function single_precision()
        single = pulled(sample, Any[withprecision(Float32, x) for x in operands], upload)
        for i in varied
            require_type("Cotangent $i", single.cotangents[i], single.given[i])
            require_close("Cotangent $i", single.cotangents[i], "Float64", cotangents[i]; rtol = 1e-3, atol = 1e-4)
        end
    end
    function aliasing()
        for i in varied, (k, x) in enumerate(given)
            shared = x isa AbstractArray && cotangents[i] isa AbstractArray && Base.mightalias(cotangents[i], x)
            shared && conclude(:aliased, "Cotangent $i shares memory with operand $k.")
        end
    end
    function inputs()
        isequal(host(seed), Δ) || conclude(:aliased, "The pullback changed its cotangent.")
        for (k, x) in enumerate(given)
            isequal(host(x), operands[k]) || conclude(:aliased, "Operand $k was changed.")
        end
    end
    return Report(sprint(show, f), [
        first_run,
        attempt(() -> require_close("The value", value, "the function", f(operands..., statics...)), "value"),
        attempt(reverse_mode, "gradient"),
        attempt(types, "type"),
        attempt(forward_mode, "forward mode"),
        attempt(single_precision, "single precision"),
        attempt(aliasing, "aliasing"),
        attempt(inputs, "inputs"),
    ])
end
