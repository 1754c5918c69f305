//! Loads GDAL at the first call to it, and not when the program starts.
//!
//! GDAL and the hundred libraries behind it take 30 ms to load, three times as long as a whole small query that needs
//! none of them. Linux has no flag to put that off. So the program defines each of GDAL's functions as a jump through
//! a [`Slot`], and the linker then leaves the library out. A slot first points at [`first_call`], which fills it in.
#![expect(unsafe_code, reason = "it cuts start-up from 36 to 5 ms, and lets the program run where GDAL is absent")]

use std::arch::{global_asm, naked_asm};
use std::error::Error;
use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use libloading::Library;

use crate::Exit;

#[repr(C)]
struct Slot {
    target: AtomicPtr<c_void>,
    name: *const c_char,
}

// Each function has its own sections, so that the linker drops those that nothing calls. r11 carries no argument.
global_asm!(
    concat!(".irp function,", include_str!(concat!(env!("OUT_DIR"), "/gdal_functions.txt"))),
    r#"
    .pushsection .text.\function, "ax", @progbits
    .globl \function
    .hidden \function
    \function:
        lea r11, [rip + .Lslot_\function]
        jmp qword ptr [r11]
    .popsection
    .pushsection .data.\function, "aw", @progbits
    .balign 8
    .Lslot_\function: .quad {first_call}, .Lname_\function
    .Lname_\function: .asciz "\function"
    .popsection
    .endr
    "#,
    first_call = sym first_call,
);

/// Fills the slot that r11 points at and jumps through it, with every register that may hold an argument as it was.
#[unsafe(naked)]
extern "C" fn first_call() {
    naked_asm!(
        ".irp register, rax, rdi, rsi, rdx, rcx, r8, r9, r11",
        r"push \register",
        ".endr",
        // Eight vector registers, and the 8 bytes that align the stack for a call.
        "sub rsp, 136",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        r"movups [rsp + 16 * \n], xmm\n",
        ".endr",
        "mov rdi, r11",
        "call {fill}",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        r"movups xmm\n, [rsp + 16 * \n]",
        ".endr",
        "add rsp, 136",
        ".irp register, r11, r9, r8, rcx, rdx, rsi, rdi, rax",
        r"pop \register",
        ".endr",
        "jmp qword ptr [r11]",
        fill = sym fill,
    )
}

extern "C" fn fill(slot: &Slot) {
    // SAFETY: this is the library that the program was built against, which the loader would otherwise have run.
    static GDAL: LazyLock<Library> = LazyLock::new(|| or_exit(unsafe { Library::new(env!("GDAL_SONAME")) }));
    // SAFETY: the name is an `.asciz` above, and the library is never unloaded.
    let function = or_exit(unsafe { GDAL.get::<*mut c_void>(CStr::from_ptr(slot.name)) });
    slot.target.store(*function, Ordering::Release);
}

/// The caller expects one of GDAL's results, so there is no way to hand it this error.
fn or_exit<T>(result: Result<T, libloading::Error>) -> T {
    result.unwrap_or_else(|error| {
        eprintln!("error: this needs GDAL, which cannot be loaded: {}", error.source().unwrap_or(&error));
        Exit::Broken.now()
    })
}
