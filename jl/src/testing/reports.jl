# What a check concludes. The verdicts are those of the Python suite.

"""
`verdict` is `:passed`, `:not_applicable` or `:unsupported`, or else a fault: `:wrong_value`, `:wrong_type`,
`:aliased` or `:crashed`.
"""
struct Finding <: Exception
    check::String
    verdict::Symbol
    detail::String
end

isfault(finding::Finding) = !(finding.verdict in (:passed, :not_applicable, :unsupported))

struct Report
    name::String
    findings::Vector{Finding}
end

"The findings that are faults, each with its `check`, `verdict` and `detail`."
faults(report::Report) = filter(isfault, report.findings)
passed(report::Report) = count(finding -> finding.verdict === :passed, report.findings)

function Base.show(io::IO, report::Report)
    print(io, report.name, ": ", passed(report), " of ", length(report.findings), " passed")
    for (; check, verdict, detail) in report.findings
        verdict === :passed || print(io, "\n  ", check, ": ", replace(string(verdict), "_" => " "), ". ", detail)
    end
end

"End the running check with this verdict."
conclude(verdict::Symbol, detail::AbstractString) = throw(Finding("", verdict, detail))

"Run one check. An error that is neither a conclusion nor a host access gets the verdict `otherwise`."
function attempt(check, name::AbstractString; otherwise::Symbol = :crashed)
    try
        check()
        return Finding(name, :passed, "")
    catch failure
        failure isa InterruptException && rethrow()
        failure isa Finding && return Finding(name, failure.verdict, failure.detail)
        message = failure isa HostAccess ? failure.message : first(sprint(showerror, failure), 300)
        left_device = failure isa HostAccess || occursin(r"scalar indexing"i, message)
        return Finding(name, left_device ? :wrong_type : otherwise, message)
    end
end

function require_close(what, found, source, expected; rtol = 1e-6, atol = 1e-7)
    found, expected = host(found), host(expected)
    if size(found) != size(expected)
        conclude(:wrong_type, "$what has size $(size(found)), but should have $(size(expected)).")
    end
    isapprox(found, expected; rtol, atol) && return nothing
    worst = argmax(abs.(found .- expected))
    place = found isa Number ? "" : " at $(collect(Tuple(worst)))"
    hint = isapprox(-found, expected; rtol, atol) ? " It has the wrong sign." : ""
    return conclude(:wrong_value, "$what is $(found[worst])$place, but $(expected[worst]) by $source.$hint")
end

function require_type(what, found, like)
    typeof(found) === typeof(like) || conclude(:wrong_type, "$what is a $(typeof(found)), not a $(typeof(like)).")
    return nothing
end
