; Runs a plan's launches with no Python between them, and shares their chunks with a pool of threads.
;
; A pool is an array of words:
;   0 taken   1 workers   2 kernel   3 arguments   4 buffers   5 chunks
;   6 acquire_lock   7 release_lock   8 yield        (function pointers)   9 the caller's floating-point mode
;   16 the first and the end of the unclaimed chunks, in 32 bits each   24 chunks done   (on their own cache lines)
;   32 + 8 k: worker k is asleep   33 + 8 k: the lock that it sleeps on   34 + 8 k: the pool
; Which thread runs a chunk varies, but what each chunk computes does not, so results repeat exactly.

; The processor's floating-point mode, in which a bit says whether subnormal numbers count as zero.
define internal i64 @mode() {
  $get_mode
  ret i64 %mode
}

define internal void @adopt(i64 %mode) {
  $set_mode
  ret void
}

; Claim one chunk and run it. False if there was none. The job cannot change while a claimed chunk is open.
; Workers start from the end, so that from launch to launch a core meets what it has in its cache.
define internal i1 @help(ptr %pool, i1 %is.worker) {
  %left.p = getelementptr i64, ptr %pool, i64 16
  %left = load atomic i64, ptr %left.p seq_cst, align 8
  %first = lshr i64 %left, 32
  %end = and i64 %left, 4294967295
  %some = icmp ult i64 %first, %end
  br i1 %some, label %claim, label %none
claim:
  %change = select i1 %is.worker, i64 -1, i64 4294967296
  %fewer = add i64 %left, %change
  %swap = cmpxchg ptr %left.p, i64 %left, i64 %fewer seq_cst seq_cst
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %again
run:
  %kernel.p = getelementptr i64, ptr %pool, i64 2
  %arguments.p = getelementptr i64, ptr %pool, i64 3
  %buffers.p = getelementptr i64, ptr %pool, i64 4
  %chunks.p = getelementptr i64, ptr %pool, i64 5
  %kernel = load ptr, ptr %kernel.p
  %arguments = load ptr, ptr %arguments.p
  %buffers = load ptr, ptr %buffers.p
  %chunks = load i64, ptr %chunks.p
  %mode.p = getelementptr i64, ptr %pool, i64 9
  %mode = load i64, ptr %mode.p
  call void @adopt(i64 %mode)
  %last = sub i64 %end, 1
  %chunk = select i1 %is.worker, i64 %last, i64 %first
  call void %kernel(ptr %arguments, ptr %buffers, i64 %chunk, i64 %chunks)
  %done.p = getelementptr i64, ptr %pool, i64 24
  %before = atomicrmw add ptr %done.p, i64 1 seq_cst
  br label %again
again:
  ret i1 true
none:
  ret i1 false
}

; Wait a moment. Every 64th time, let another thread have the core.
define internal void @relax(ptr %pool, i64 %spins) {
  %phase = and i64 %spins, 63
  %due = icmp eq i64 %phase, 63
  br i1 %due, label %yield, label %pause
yield:
  %yield.p = getelementptr i64, ptr %pool, i64 8
  %function = load ptr, ptr %yield.p
  call void %function()
  ret void
pause:
  $pause
  ret void
}

; A worker thread. %own points at its "asleep" word, which is followed by its lock and the pool.
define $work void @work(ptr %own) {
start:
  %lock.p = getelementptr i64, ptr %own, i64 1
  %pool.p = getelementptr i64, ptr %own, i64 2
  %lock = load ptr, ptr %lock.p
  %pool = load ptr, ptr %pool.p
  br label %look
look:
  %spins = phi i64 [0, %start], [0, %look], [%more, %idle], [0, %recheck], [0, %sleep]
  %helped = call i1 @help(ptr %pool, i1 true)
  br i1 %helped, label %look, label %idle
idle:
  call void @relax(ptr %pool, i64 %spins)
  %more = add i64 %spins, 1
  %patient = icmp slt i64 %more, 8192
  br i1 %patient, label %look, label %drowsy
drowsy:
  store atomic i64 1, ptr %own seq_cst, align 8
  %left.p = getelementptr i64, ptr %pool, i64 16
  %left = load atomic i64, ptr %left.p seq_cst, align 8
  %first = lshr i64 %left, 32
  %end = and i64 %left, 4294967295
  %some = icmp ult i64 %first, %end
  br i1 %some, label %recheck, label %sleep
recheck:
  %asleep = atomicrmw xchg ptr %own, i64 0 seq_cst
  %unwoken = icmp eq i64 %asleep, 1
  br i1 %unwoken, label %look, label %sleep
sleep:
  %acquire.p = getelementptr i64, ptr %pool, i64 6
  %acquire = load ptr, ptr %acquire.p
  %got = call i32 %acquire(ptr %lock, i32 1)
  br label %look
}

; Run all chunks of one launch. If another thread has the pool, run them here, in order.
define internal void @share(ptr %pool, ptr %kernel, ptr %arguments, ptr %buffers, i64 %chunks) {
start:
  %swap = cmpxchg ptr %pool, i64 0, i64 1 seq_cst seq_cst
  %ours = extractvalue { i64, i1 } %swap, 1
  br i1 %ours, label %publish, label %alone
alone:
  %chunk = phi i64 [0, %start], [%next, %alone]
  call void %kernel(ptr %arguments, ptr %buffers, i64 %chunk, i64 %chunks)
  %next = add i64 %chunk, 1
  %further = icmp slt i64 %next, %chunks
  br i1 %further, label %alone, label %end
publish:
  %workers.p = getelementptr i64, ptr %pool, i64 1
  %kernel.p = getelementptr i64, ptr %pool, i64 2
  %arguments.p = getelementptr i64, ptr %pool, i64 3
  %buffers.p = getelementptr i64, ptr %pool, i64 4
  %chunks.p = getelementptr i64, ptr %pool, i64 5
  %left.p = getelementptr i64, ptr %pool, i64 16
  %done.p = getelementptr i64, ptr %pool, i64 24
  %workers = load i64, ptr %workers.p
  store ptr %kernel, ptr %kernel.p
  store ptr %arguments, ptr %arguments.p
  store ptr %buffers, ptr %buffers.p
  store i64 %chunks, ptr %chunks.p
  %mode = call i64 @mode()
  %mode.p = getelementptr i64, ptr %pool, i64 9
  store i64 %mode, ptr %mode.p
  store atomic i64 0, ptr %done.p seq_cst, align 8
  store atomic i64 %chunks, ptr %left.p seq_cst, align 8
  br label %each
each:
  %k = phi i64 [0, %publish], [%k.next, %visit], [%k.next, %wake]
  %another = icmp slt i64 %k, %workers
  br i1 %another, label %visit, label %join
visit:
  %k.next = add i64 %k, 1
  %line = add i64 %k, 4
  %own = getelementptr [8 x i64], ptr %pool, i64 %line
  %asleep = atomicrmw xchg ptr %own, i64 0 seq_cst
  %sleeping = icmp eq i64 %asleep, 1
  br i1 %sleeping, label %wake, label %each
wake:
  %lock.p = getelementptr i64, ptr %own, i64 1
  %lock = load ptr, ptr %lock.p
  %release.p = getelementptr i64, ptr %pool, i64 7
  %release = load ptr, ptr %release.p
  call void %release(ptr %lock)
  br label %each
join:
  %helped = call i1 @help(ptr %pool, i1 false)
  br i1 %helped, label %join, label %wait
wait:
  %spins = phi i64 [0, %join], [%more, %idle]
  %done = load atomic i64, ptr %done.p seq_cst, align 8
  %finished = icmp eq i64 %done, %chunks
  br i1 %finished, label %leave, label %idle
idle:
  call void @relax(ptr %pool, i64 %spins)
  %more = add i64 %spins, 1
  br label %wait
leave:
  store atomic i64 0, ptr %pool seq_cst, align 8
  br label %end
end:
  ret void
}

; Whether %item is an ndarray, dense and aligned, of the dtype and size in %wanted: [type, dtype, size].
; The fields are those of NumPy's PyArrayObject; a dtype is known by the word that holds its kind and order.
define internal i1 @fits(ptr %item, ptr %wanted) {
start:
  %type.p = getelementptr i8, ptr %item, i64 $type
  %type = load ptr, ptr %type.p
  %ndarray = load ptr, ptr %wanted
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %array, label %no
array:
  %fields = getelementptr i8, ptr %item, i64 $header
  %rank.p = getelementptr i64, ptr %fields, i64 1
  %shape.p = getelementptr i64, ptr %fields, i64 2
  %dtype.p = getelementptr i64, ptr %fields, i64 5
  %flags.p = getelementptr i64, ptr %fields, i64 6
  %rank = load i32, ptr %rank.p
  %shape = load ptr, ptr %shape.p
  br label %count
count:
  %axis = phi i32 [0, %array], [%axis.next, %multiply]
  %size = phi i64 [1, %array], [%size.next, %multiply]
  %another = icmp slt i32 %axis, %rank
  br i1 %another, label %multiply, label %compare
multiply:
  %length.p = getelementptr i64, ptr %shape, i32 %axis
  %length = load i64, ptr %length.p
  %size.next = mul i64 %size, %length
  %axis.next = add i32 %axis, 1
  br label %count
compare:
  %dtype = load ptr, ptr %dtype.p
  %kind.p = getelementptr i8, ptr %dtype, i64 $kind
  %kind = load i64, ptr %kind.p
  %flags = load i32, ptr %flags.p
  %wanted.kind.p = getelementptr i64, ptr %wanted, i64 1
  %wanted.size.p = getelementptr i64, ptr %wanted, i64 2
  %wanted.kind = load i64, ptr %wanted.kind.p
  %wanted.size = load i64, ptr %wanted.size.p
  %layout = and i32 %flags, 257
  %dense = icmp eq i32 %layout, 257
  %same.kind = icmp eq i64 %kind, %wanted.kind
  %same.size = icmp eq i64 %size, %wanted.size
  %same = and i1 %same.kind, %same.size
  %fit = and i1 %same, %dense
  ret i1 %fit
no:
  ret i1 false
}

; The integer at a buffer and an offset in bytes.
define internal i64 @integer(ptr %place, ptr %buffers) {
  %slot = load i64, ptr %place
  %offset.p = getelementptr i64, ptr %place, i64 1
  %offset = load i64, ptr %offset.p
  %buffer.p = getelementptr ptr, ptr %buffers, i64 %slot
  %buffer = load ptr, ptr %buffer.p
  %integer.p = getelementptr i8, ptr %buffer, i64 %offset
  %integer = load i64, ptr %integer.p
  ret i64 %integer
}

; Run launches until one has no kernel, and return the status. Each is [kernel, chunks, its length in words,
; arguments...]. One of no chunks is a loop. It has the places of its counter and its limit, and then launches.
define internal i64 @launch(ptr %launches, ptr %buffers, ptr %pool) {
start:
  %status.p = load ptr, ptr %buffers
  br label %fetch
fetch:
  %launch = phi ptr [%launches, %start], [%next, %serial], [%next, %parallel], [%next, %test], [%launch, %turn]
  %kernel = load ptr, ptr %launch
  %status = load volatile i64, ptr %status.p
  %last = icmp eq ptr %kernel, null
  %failed = icmp ne i64 %status, 0
  %stop = or i1 %last, %failed
  br i1 %stop, label %end, label %decode
decode:
  %chunks.p = getelementptr i64, ptr %launch, i64 1
  %length.p = getelementptr i64, ptr %launch, i64 2
  %arguments = getelementptr i64, ptr %launch, i64 3
  %chunks = load i64, ptr %chunks.p
  %length = load i64, ptr %length.p
  %next = getelementptr i64, ptr %launch, i64 %length
  switch i64 %chunks, label %parallel [i64 1, label %serial  i64 0, label %test]
serial:
  call void %kernel(ptr %arguments, ptr %buffers, i64 0, i64 1)
  br label %fetch
parallel:
  call void @share(ptr %pool, ptr %kernel, ptr %arguments, ptr %buffers, i64 %chunks)
  br label %fetch
test:
  %limit.p = getelementptr i64, ptr %arguments, i64 2
  %counter = call i64 @integer(ptr %arguments, ptr %buffers)
  %limit = call i64 @integer(ptr %limit.p, ptr %buffers)
  %again = icmp slt i64 %counter, %limit
  br i1 %again, label %turn, label %fetch
turn:
  %body = getelementptr i64, ptr %arguments, i64 4
  %ignored = call i64 @launch(ptr %body, ptr %buffers, ptr %pool)
  br label %fetch
end:
  ret i64 %status
}

; A table has the address of a description, whether to flush subnormal numbers, and then launches.
; %list is a Python list of NumPy arrays: the workspace, then those that are described.
; Returns the status word, or -1 if an array does not fit and nothing has run.
define $run i64 @run(ptr %table, ptr %list, ptr %pool) {
start:
  %described = load ptr, ptr %table
  %flush.p = getelementptr i64, ptr %table, i64 1
  %flush = load i64, ptr %flush.p
  %launches = getelementptr i64, ptr %table, i64 2
  %count.p = getelementptr i8, ptr %list, i64 $header
  %items.p = getelementptr i64, ptr %count.p, i64 1
  %count = load i64, ptr %count.p
  %items = load ptr, ptr %items.p
  %buffers = alloca ptr, i64 %count
  %workspace = load ptr, ptr %items
  br label %unpack
unpack:
  %k = phi i64 [0, %start], [%k.next, %check]
  %item = phi ptr [%workspace, %start], [%item.next, %check]
  %data.p = getelementptr i8, ptr %item, i64 $header
  %data = load ptr, ptr %data.p
  %buffer.p = getelementptr ptr, ptr %buffers, i64 %k
  store ptr %data, ptr %buffer.p
  %k.next = add i64 %k, 1
  %further = icmp slt i64 %k.next, %count
  br i1 %further, label %check, label %clear
check:
  %item.p = getelementptr ptr, ptr %items, i64 %k.next
  %item.next = load ptr, ptr %item.p
  %wanted = getelementptr [3 x i64], ptr %described, i64 %k
  %fit = call i1 @fits(ptr %item.next, ptr %wanted)
  br i1 %fit, label %unpack, label %unfit
unfit:
  ret i64 -1
clear:
  %status.p = load ptr, ptr %buffers
  store i64 0, ptr %status.p
  %flushes = icmp ne i64 %flush, 0
  br i1 %flushes, label %flushing, label %plain
flushing:
  %mode = call i64 @mode()
  %changed = or i64 %mode, $flush_bits
  call void @adopt(i64 %changed)
  %flushed = call i64 @launch(ptr %launches, ptr %buffers, ptr %pool)
  call void @adopt(i64 %mode)
  ret i64 %flushed
plain:
  %status = call i64 @launch(ptr %launches, ptr %buffers, ptr %pool)
  ret i64 %status
}
