"""A small component, wired as componentize-py wires its own."""

import wasmtime

from python_wasm.build.wasm.component import read_instances
from python_wasm.build.wasm.fuse import fuse

TEMPLATE = """
(component
  (import "log" (func $log (param "n" u32)))
  (core module $shim
    (table (export "$imports") 1 funcref)
    (func (export "0") (param i32) (call_indirect (param i32) (local.get 0) (i32.const 0))))
  (core module $filler
    (import "" "0" (func (param i32))) (import "" "$imports" (table 1 funcref))
    (elem (i32.const 0) func 0))
  (core module $main
    (memory (export "memory") 1) (table (export "table") 4 funcref)
    (global (export "base") i32 (i32.const 2))
    (global (export "count") (mut i32) (i32.const 10))
    (global (export "never-set") (mut i32) (i32.const 100))
    (func $double (export "double") (param i32) (result i32) (i32.mul (local.get 0) (i32.const 2)))
    (func $unused (global.set 2 (i32.const 0)))
    (data (i32.const 16) "\\07"))
  (core module $app
    (import "env" "memory" (memory 1)) (import "env" "table" (table 4 funcref))
    (import "env" "base" (global $base i32)) (import "env" "count" (global $count (mut i32)))
    (import "env" "never-set" (global $constant (mut i32)))
    (import "env" "double" (func $double (param i32) (result i32)))
    (import "host" "log" (func $log (param i32)))
    (global $derived i32 (i32.add (global.get $base) (i32.const 14)))
    (elem (global.get $base) func $double)
    (func $run (export "run") (result i32)
      (global.set $count (i32.add (global.get $count) (i32.const 1)))
      (call $log (global.get $count))
      (i32.load8_u (global.get $derived))
      (block (param i32) (result i32) (call_indirect (param i32) (result i32) (global.get $base)))
      (block (block (br_table 0 1 (i32.const 0))))
      (i32.add (global.get $constant)))
    EXTRA)
  (core instance $shim (instantiate $shim))
  (core instance $main (instantiate $main))
  (core instance $app (instantiate $app
    (with "env" (instance $main)) (with "host" (instance (export "log" (func $shim "0"))))))
  (core func $lowered (canon lower (func $log)))
  (core instance (instantiate $filler
    (with "" (instance (export "0" (func $lowered)) (export "$imports" (table $shim "$imports")))))))
"""


def component(extra=""):
    return bytes(wasmtime.wat2wasm(TEMPLATE.replace("EXTRA", extra)))


def fuse_sample(data):
    return fuse(read_instances(data), entry="run", exports=["run"])
