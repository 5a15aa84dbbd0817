;; Functions that Emscripten has and wasi-libc lacks, or has in another form.
;; support.py fills in each word that follows two percent signs.
(module
  (@dylink.0 (mem-info (memory %%message_bytes 0)))
  (import "env" "memory" (memory 0))
  (import "env" "__memory_base" (global $memory_base i32))
  (import "env" "__stack_pointer" (global $stack (mut i32)))
  (import "GOT.mem" "_CLOCK_REALTIME" (global $realtime (mut i32)))
  (import "GOT.mem" "_CLOCK_MONOTONIC" (global $monotonic (mut i32)))
  (import "GOT.mem" "stdout" (global $stdout (mut i32)))
  (import "env" "setvbuf" (func $setvbuf (param i32 i32 i32 i32) (result i32)))
  (import "env" "__errno_location" (func $errno (result i32)))
  (import "env" "write" (func $write (param i32 i32 i32) (result i32)))
  (import "env" "malloc" (func $malloc (param i32) (result i32)))
  (import "env" "free" (func $free (param i32)))
  (import "env" "clock_gettime" (func $clock_gettime (param i32 i32) (result i32)))
  (import "env" "gmtime_r" (func $gmtime_r (param i32 i32) (result i32)))
  (import "env" "localtime_r" (func $localtime_r (param i32 i32) (result i32)))
  (import "env" "mktime" (func $mktime (param i32) (result i64)))
  (import "env" "timegm" (func $timegm (param i32) (result i64)))
  (import "env" "pthread_mutex_trylock" (func $trylock (param i32) (result i32)))
  %%imports

  (data (global.get $memory_base) "%%messages")

  ;; Writes a message to stderr, and traps.
  (func $bridge.stop (param $offset i32) (param $size i32)
    (drop (call $write (i32.const 2) (i32.add (global.get $memory_base) (local.get $offset)) (local.get $size)))
    unreachable)

  ;; ---- Time

  ;; A clock is a number in Emscripten, and an address in wasi-libc. 0 and 5 are the time of day. The others up to 7 only
  ;; ever go forward, and that includes processor time, as it does in Emscripten.
  (func (export "emscripten:clock_gettime") (param $clock i32) (param $time i32) (result i32)
    (if (i32.gt_u (local.get $clock) (i32.const 7))
      (then (i32.store (call $errno) (i32.const 28 (; EINVAL ;))) (return (i32.const -1))))
    (call $clock_gettime
      (select (global.get $realtime) (global.get $monotonic)
        (i32.or (i32.eqz (local.get $clock)) (i32.eq (local.get $clock) (i32.const 5))))
      (local.get $time)))

  ;; Emscripten's `struct tm` has 44 bytes, and wasi-libc's has nanoseconds after those. So libc works on a copy.
  (func $bridge.widen_tm (param $tm i32) (result i32)
    (global.set $stack (i32.sub (global.get $stack) (i32.const 48)))
    (memory.copy (global.get $stack) (local.get $tm) (i32.const 44))
    (i32.store offset=44 (global.get $stack) (i32.const 0))
    (global.get $stack))

  (func $bridge.narrow_tm (param $tm i32)
    (memory.copy (local.get $tm) (global.get $stack) (i32.const 44))
    (global.set $stack (i32.add (global.get $stack) (i32.const 48))))

  (func (export "emscripten:gmtime_r") (param $time i32) (param $tm i32) (result i32)
    (select (local.get $tm) (i32.const 0) (call $gmtime_r (local.get $time) (call $bridge.widen_tm (local.get $tm))))
    (call $bridge.narrow_tm (local.get $tm)))

  (func (export "emscripten:localtime_r") (param $time i32) (param $tm i32) (result i32)
    (select (local.get $tm) (i32.const 0) (call $localtime_r (local.get $time) (call $bridge.widen_tm (local.get $tm))))
    (call $bridge.narrow_tm (local.get $tm)))

  (func (export "emscripten:mktime") (param $tm i32) (result i64)
    (call $mktime (call $bridge.widen_tm (local.get $tm)))
    (call $bridge.narrow_tm (local.get $tm)))

  (func (export "emscripten:timegm") (param $tm i32) (result i64)
    (call $timegm (call $bridge.widen_tm (local.get $tm)))
    (call $bridge.narrow_tm (local.get $tm)))

  ;; ---- One thread

  ;; wasi-libc would return an error here, which much code does not check.
  (func (export "emscripten:pthread_mutex_lock") (param $mutex i32) (result i32)
    (if (call $trylock (local.get $mutex)) (then %%stop_deadlock))
    (i32.const 0))

  ;; Only a wait would use the clock.
  (func (export "emscripten:pthread_condattr_setclock") (param i32 i32) (result i32) (i32.const 0))

  ;; 30 asks for the size of a page. 83 and 84 ask for the number of processors.
  (func (export "emscripten:sysconf") (param $setting i32) (result i32)
    (if (i32.eq (local.get $setting) (i32.const 30)) (then (return (i32.const 65536))))
    (if (i32.gt_u (i32.sub (local.get $setting) (i32.const 83)) (i32.const 1)) (then %%stop_sysconf))
    (i32.const 1))

  ;; `longjmp` ends the run, so there is nothing to remember.
  (func (export "emscripten:__wasm_setjmp") (param i32 i32 i32))

  ;; ---- The C++ language, without its library

  (func (export "emscripten:_Znwm") (export "emscripten:_Znam") (param $size i32) (result i32) (local $address i32)
    (if (i32.eqz (local.tee $address (call $malloc (local.get $size)))) (then %%stop_no_memory))
    (local.get $address))

  (func (export "emscripten:_ZdlPv") (export "emscripten:_ZdaPv") (param $address i32)
    (call $free (local.get $address)))

  (func (export "emscripten:_ZdlPvm") (export "emscripten:_ZdaPvm") (param $address i32) (param $size i32)
    (call $free (local.get $address)))

  ;; ---- printf

  ;; The guest never exits, so what C kept in a buffer would be lost, or would turn up in a later run.
  (func (export "__wasm_call_ctors")
    (drop (call $setvbuf (i32.load (global.get $stdout)) (i32.const 0) (i32.const 2 (; _IONBF ;)) (i32.const 0))))

  ;; Among variable arguments, Emscripten aligns a long double to 8 bytes, and wasi-libc looks for it at 16.
  (func $bridge.check_format (param $at i32) (local $byte i32) (local $in_conversion i32)
    (loop $next
      (if (i32.eqz (local.tee $byte (i32.load8_u (local.get $at)))) (then return))
      (if (i32.and (local.get $in_conversion) (i32.eq (local.get $byte) (i32.const 76 (; L ;))))
        (then %%stop_long_double))
      ;; Flags, widths and precisions all come before the letters in ASCII.
      (local.set $in_conversion
        (select
          (i32.eqz (local.get $in_conversion))
          (i32.and (local.get $in_conversion) (i32.lt_u (local.get $byte) (i32.const 65 (; A ;))))
          (i32.eq (local.get $byte) (i32.const 37 (; percent ;)))))
      (local.set $at (i32.add (local.get $at) (i32.const 1)))
      (br $next)))

  ;; ---- 128-bit integers. Each comes as its low and its high half, and the result is stored at the first argument.

  (func $bridge.store (param $result i32) (param $low i64) (param $high i64)
    (i64.store (local.get $result) (local.get $low))
    (i64.store offset=8 (local.get $result) (local.get $high)))

  ;; The upper 64 bits of a product, from the four products of 32-bit halves.
  (func $bridge.multiply_high (param $a i64) (param $b i64) (result i64)
    (local $a0 i64) (local $a1 i64) (local $b0 i64) (local $b1 i64) (local $middle i64)
    (local.set $a0 (i64.and (local.get $a) (i64.const 0xffffffff)))
    (local.set $b0 (i64.and (local.get $b) (i64.const 0xffffffff)))
    (local.set $a1 (i64.shr_u (local.get $a) (i64.const 32)))
    (local.set $b1 (i64.shr_u (local.get $b) (i64.const 32)))
    (local.set $middle
      (i64.add
        (i64.mul (local.get $a1) (local.get $b0))
        (i64.shr_u (i64.mul (local.get $a0) (local.get $b0)) (i64.const 32))))
    (i64.add
      (i64.add (i64.mul (local.get $a1) (local.get $b1)) (i64.shr_u (local.get $middle) (i64.const 32)))
      (i64.shr_u
        (i64.add (i64.mul (local.get $a0) (local.get $b1)) (i64.and (local.get $middle) (i64.const 0xffffffff)))
        (i64.const 32))))

  (func (export "emscripten:__multi3") (param $result i32) (param $a i64) (param $a_high i64) (param $b i64) (param $b_high i64)
    (call $bridge.store (local.get $result)
      (i64.mul (local.get $a) (local.get $b))
      (i64.add
        (call $bridge.multiply_high (local.get $a) (local.get $b))
        (i64.add (i64.mul (local.get $a) (local.get $b_high)) (i64.mul (local.get $a_high) (local.get $b))))))

  ;; WebAssembly takes a shift's count modulo 64. So the bits that cross move by 1 and then by 63 - count, which also
  ;; holds for a count of 0.
  (func (export "emscripten:__ashlti3") (param $result i32) (param $low i64) (param $high i64) (param $count i32)
    (local $by i64)
    (local.set $by (i64.extend_i32_u (local.get $count)))
    (if (i32.and (local.get $count) (i32.const 64))
      (then (local.set $high (local.get $low)) (local.set $low (i64.const 0))))
    (call $bridge.store (local.get $result)
      (i64.shl (local.get $low) (local.get $by))
      (i64.or
        (i64.shl (local.get $high) (local.get $by))
        (i64.shr_u (i64.shr_u (local.get $low) (i64.const 1)) (i64.sub (i64.const 63) (local.get $by))))))

  ;; The lower 64 bits of a pair that is shifted right by less than 64.
  (func $bridge.funnel (param $low i64) (param $high i64) (param $by i64) (result i64)
    (i64.or
      (i64.shr_u (local.get $low) (local.get $by))
      (i64.shl (i64.shl (local.get $high) (i64.const 1)) (i64.sub (i64.const 63) (local.get $by)))))

  ;; `fill` is what comes in from the left.
  (func $bridge.shift_right (param $result i32) (param $low i64) (param $high i64) (param $count i32) (param $fill i64)
    (if (i32.and (local.get $count) (i32.const 64))
      (then (local.set $low (local.get $high)) (local.set $high (local.get $fill))))
    (call $bridge.store (local.get $result)
      (call $bridge.funnel (local.get $low) (local.get $high) (i64.extend_i32_u (local.get $count)))
      (call $bridge.funnel (local.get $high) (local.get $fill) (i64.extend_i32_u (local.get $count)))))

  (func (export "emscripten:__lshrti3") (param $result i32) (param $low i64) (param $high i64) (param $count i32)
    (call $bridge.shift_right (local.get $result) (local.get $low) (local.get $high) (local.get $count) (i64.const 0)))

  (func (export "emscripten:__ashrti3") (param $result i32) (param $low i64) (param $high i64) (param $count i32)
    (call $bridge.shift_right (local.get $result) (local.get $low) (local.get $high) (local.get $count)
      (i64.shr_s (local.get $high) (i64.const 63))))

  %%functions)
