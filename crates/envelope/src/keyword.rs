//! Enums that are parsed from keywords of the topology file.

/// A name that matches no variant of a keyword enum.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {what} {given:?}: use one of {}", allowed.join(", "))]
pub struct UnknownName {
    what: &'static str,
    pub given: String,
    pub allowed: &'static [&'static str],
}

/// Declares an enum whose variants are keywords of the topology file.
macro_rules! keyword_enum {
    ($(#[$meta:meta])* $type:ident, $what:literal { $($(#[$doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type {
            $($(#[$doc])* $variant,)*
        }

        impl $type {
            /// Every name that `from_str` takes.
            pub const NAMES: &[&str] = &[$($name),*];
        }

        impl std::str::FromStr for $type {
            type Err = UnknownName;

            fn from_str(name: &str) -> Result<Self, UnknownName> {
                match name {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(UnknownName::new($what, name, Self::NAMES)),
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(Self::NAMES[*self as usize])
            }
        }
    };
}
pub(crate) use keyword_enum;

impl UnknownName {
    pub(crate) fn new(what: &'static str, given: &str, allowed: &'static [&'static str]) -> Self {
        Self { what, given: given.into(), allowed }
    }
}
