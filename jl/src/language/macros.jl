# The three forms of a rule.

"""
    @elementwise name(operands...) = partials

Define an elementwise function by its partial derivatives, one per operand. Both modes follow.
The body may assign locals, and states the value as `Ω = ...`.

    @elementwise function softsign(x)
        Ω = x / (1 + abs(x))
        1 / (1 + abs(x))^2
    end
"""
macro elementwise(ex)
    return define(:elementwise, ex, __module__, __source__)
end

"""
    @linear name(operands...; statics...) = adjoints

Define a function that is linear in its operands taken together, by its adjoint applied to `Δ`, one
per operand. Forward mode is the function itself.
"""
macro linear(ex)
    return define(:linear, ex, __module__, __source__)
end

"""
    @general function name(operands...; statics...)
        Ω = ...
        pullback = ...
        pushforward = ...
    end

Define a function by both modes, each with one formula per operand. `Δ` is the result's cotangent in
`pullback`, and that operand's tangent in `pushforward`.
"""
macro general(ex)
    return define(:general, ex, __module__, __source__)
end
