//! Lets a binary that is built on Debian 12 start on Amazon Linux 2023.
//!
//! The first has glibc 2.36 and the second 2.34. Of the functions that the binary calls, only these two got a new
//! version in between, so it brings its own. `scripts/package-lambda` checks that no other appears.
#![expect(unsafe_code, reason = "each takes the place of C's function of the same name and signature")]

#[unsafe(no_mangle)]
extern "C" fn hypot(x: f64, y: f64) -> f64 {
    libm::hypot(x, y)
}

#[unsafe(no_mangle)]
extern "C" fn hypotf(x: f32, y: f32) -> f32 {
    libm::hypotf(x, y)
}
