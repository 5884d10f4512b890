//! Trigonometric functions, and distances on the globe.

use std::f64::consts::PI;

use super::numbers::{float, real};
use super::parameter::Parameter;
use super::{Builtin, InvalidArgument, preparing, strict, wrap_closure};

pub(super) static FUNCTIONS: &[Builtin] = &[
    strict(&["PI"], 0..=0, |_, _| float(PI)),
    strict(&["SIN"], 1..=1, |args, arena| float(real(args[0], arena)?.sin())),
    strict(&["COS"], 1..=1, |args, arena| float(real(args[0], arena)?.cos())),
    strict(&["TAN"], 1..=1, |args, arena| float(real(args[0], arena)?.tan())),
    strict(&["COT"], 1..=1, |args, arena| float(real(args[0], arena)?.tan().recip())),
    strict(&["ASIN"], 1..=1, |args, arena| float(real(args[0], arena)?.asin())),
    strict(&["ACOS"], 1..=1, |args, arena| float(real(args[0], arena)?.acos())),
    strict(&["ATAN"], 1..=1, |args, arena| float(real(args[0], arena)?.atan())),
    strict(&["ATAN2"], 2..=2, |args, arena| float(real(args[0], arena)?.atan2(real(args[1], arena)?))),
    strict(&["SINH"], 1..=1, |args, arena| float(real(args[0], arena)?.sinh())),
    strict(&["COSH"], 1..=1, |args, arena| float(real(args[0], arena)?.cosh())),
    strict(&["TANH"], 1..=1, |args, arena| float(real(args[0], arena)?.tanh())),
    strict(&["DEGREES"], 1..=1, |args, arena| float(real(args[0], arena)?.to_degrees())),
    strict(&["RADIANS"], 1..=1, |args, arena| float(real(args[0], arena)?.to_radians())),
    preparing(&["GEO_DISTANCE"], 4..=5, |literals| {
        let earth_radius = Parameter::with_default(literals, 4, "km", |unit, _| {
            match unit.to_ascii_lowercase().trim_end_matches('s') {
                "km" | "kilometer" | "kilometre" => Ok(6371.0),
                "mi" | "mile" => Ok(3959.0),
                _ => Err(InvalidArgument::new("the unit must be 'km' or 'miles'")),
            }
        })?;
        wrap_closure(move |args, arena| {
            let read_point = |index: usize| match (real(args[index], arena)?, real(args[index + 1], arena)?) {
                (latitude @ -90.0..=90.0, longitude @ -180.0..=180.0) => {
                    Ok((latitude.to_radians(), longitude.to_radians()))
                }
                _ => Err("a latitude must be from -90 to 90, and a longitude from -180 to 180"),
            };
            let (from, to) = (read_point(0)?, read_point(2)?);
            let compute_haversine = |angle: f64| (angle / 2.0).sin().powi(2);
            let haversine =
                compute_haversine(to.0 - from.0) + from.0.cos() * to.0.cos() * compute_haversine(to.1 - from.1);
            float(2.0 * haversine.sqrt().min(1.0).asin() * *earth_radius.get(args, arena)?)
        })
    }),
];
