//! Normal random numbers from basic arithmetic, which gives the same bits on every device.

use crate::arch::math::sqrt;

/// The standard normal number at the middle of quantile `step` of 2^24. It lies within 5.5 of zero.
#[inline(always)]
pub fn normal(step: u32) -> f32 {
    let x = (2 * step as i32 + 1 - (1 << 24)) as f32 / (1 << 24) as f32;
    // The inverse error function, by the polynomials of Giles, "Approximating the erfinv function".
    let w = -ln((1.0 - x) * (1.0 + x));
    let ratio = if w < 5.0 {
        let low = [1.5014094, 0.24664073, -4.1776816e-3, -1.253725e-3, 2.1858087e-4];
        polynomial(w - 2.5, low, [-4.3915065e-6, -3.5233877e-6, 3.4327394e-7, 2.8102264e-8])
    } else {
        let low = [2.8329768, 1.001674, 9.4388705e-3, -7.622461e-3, 5.7395077e-3];
        polynomial(sqrt(w) - 3.0, low, [-3.6734284e-3, 1.3493432e-3, 1.0095056e-4, -2.0021426e-4])
    };
    core::f32::consts::SQRT_2 * x * ratio
}

/// The polynomial with these coefficients, from the constant upwards.
#[inline(always)]
fn polynomial(x: f32, [a, b, c, d, e]: [f32; 5], [f, g, h, i]: [f32; 4]) -> f32 {
    a + x * (b + x * (c + x * (d + x * (e + x * (f + x * (g + x * (h + x * i)))))))
}

/// The logarithm of a positive number that is not subnormal.
#[inline(always)]
fn ln(x: f32) -> f32 {
    let exponent = (x.to_bits() as i32 - core::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let near_one = f32::from_bits((x.to_bits() as i32 - (exponent << 23)) as u32);
    let s = (near_one - 1.0) / (near_one + 1.0);
    let series = 2.0 + s * s * (2.0 / 3.0 + s * s * (2.0 / 5.0 + s * s * (2.0 / 7.0)));
    exponent as f32 * core::f32::consts::LN_2 + s * series
}
