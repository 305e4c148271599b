using DeviceRules: rrule, frule, NoTangent, ZeroTangent, InplaceableThunk, @thunk, unthunk, ProjectTo, add!!, op

@testset "no rule" begin
    @test rrule(println, 1.0) === nothing
    @test frule((NoTangent(), 1.0), println, 1.0) === nothing
end

@testset "zeros and thunks" begin
    @test ZeroTangent() + [1.0] == [1.0] == [1.0] + NoTangent()
    @test 2.0 * ZeroTangent() === ZeroTangent()
    @test ZeroTangent() - 2.0 == -2.0
    calls = Ref(0)
    thunk = @thunk (calls[] += 1; [2.0])
    @test calls[] == 0
    @test unthunk(thunk) == [2.0] && thunk + [1.0] == [3.0]
    @test all(==(ZeroTangent()), Base.tail(rrule(op.multiply, 1.0, 2.0)[2](ZeroTangent())))
end

@testset "add!!" begin
    buffer = [1.0, 2.0]
    @test add!!(buffer, [1.0, 1.0]) === buffer == [2, 3]
    @test add!!(buffer, InplaceableThunk(x -> x .+= 1, @thunk error("must not be built"))) === buffer == [3, 4]
    @test add!!(buffer, [1.0im, 0]) == [3 + im, 4] && buffer == [3, 4]
    @test add!!(Diagonal([1.0, 1.0]), ones(2, 2)) == [2 1; 1 2]
    @test add!!(1.0:2.0, InplaceableThunk(x -> error("must not be written"), @thunk [1.0, 1.0])) == [2, 3]
    @test_throws DimensionMismatch add!!(buffer, [1.0])

    trace = rrule(op.trace, Strict(zeros(2, 2)))[2](3.0)[2]
    device = Strict(ones(2, 2))
    @test add!!(device, trace) === device && Array(device) == [4 1; 1 4]
end

@testset "ProjectTo" begin
    @test ProjectTo(1f0)(2.0 + 3im) === 2f0
    @test ProjectTo(true)(1.0) === NoTangent()
    @test ProjectTo(ones(Float32, 2))([1.0; 2.0;;]) isa Vector{Float32}
    @test unthunk(ProjectTo(1.0)(@thunk 1 + im)) === 1.0
    @test_throws DimensionMismatch ProjectTo(ones(2, 3))(ones(3, 2))
end
