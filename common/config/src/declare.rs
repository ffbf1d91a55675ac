//! The macros that declare keys, sections and choices.

/// Declares a struct whose public fields are configuration keys.
///
/// A key is `name: Type = default`, then any of these options, then `;`:
///
/// | Option | Meaning |
/// |---|---|
/// | `min = 1`, `max = "1h"` | The range of a number, duration or size |
/// | `env = "FELIX_PUB_CONN_POOL"` | The variable, where it is not derived from the key |
/// | `aliases = &["FELIX_FANOUT_BATCH"]` | Other variables, read in this order after the first |
///
/// Defaults and bounds are written as a user would write them; `""` is `None`. The type is any
/// [`Value`](crate::Value), and [`Secret`](crate::Secret) marks a key that is never shown.
///
/// The struct gets `Debug`, `Clone` and `Default`. Fields that are not keys follow in an `extra`
/// block, and then `Default` gives way to `pub(crate) fn with_defaults(extra fields)`.
///
/// ```
/// felix_fila_config::settings! {
///     /// A client's settings.
///     #[non_exhaustive]
///     pub struct ClientConfig {
///         /// Connections that carry publishes.
///         publish_conn_pool: usize = 4, min = 1, env = "FELIX_PUB_CONN_POOL";
///     }
///     extra {
///         /// Not a key.
///         pub name: String,
///     }
/// }
///
/// assert_eq!(ClientConfig::with_defaults("a".into()).publish_conn_pool, 4);
/// ```
#[macro_export]
macro_rules! settings {
    (@defaults $name:ident { $($field:ident = $default:expr;)* }) => {
        impl ::std::default::Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::Key::declared(stringify!($field), $default),)* }
            }
        }
    };
    (@defaults $name:ident { $($field:ident = $default:expr;)* } $($extra:ident: $ty:ty,)+) => {
        impl $name {
            /// Every key at its default.
            pub(crate) fn with_defaults($($extra: $ty),+) -> Self {
                Self {
                    $($field: $crate::Key::declared(stringify!($field), $default),)*
                    $($extra,)+
                }
            }
        }
    };
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {
            $(
                $(#[doc = $doc:literal])+
                $field:ident: $ty:ty = $default:expr $(, $option:ident = $argument:expr)*;
            )*
        }
        $(extra {
            $($(#[$extra_meta:meta])* $extra_vis:vis $extra:ident: $extra_ty:ty),+ $(,)?
        })?
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone)]
        $vis struct $name {
            $($(#[doc = $doc])+ $vis $field: $ty,)*
            $($($(#[$extra_meta])* $extra_vis $extra: $extra_ty,)+)?
        }

        $crate::settings!(
            @defaults $name { $($field = $default;)* } $($($extra: $extra_ty,)+)?
        );

        impl $crate::Settings for $name {
            fn keys() -> Vec<$crate::Key> {
                vec![$(
                    $crate::Key::new::<$ty>(stringify!($field), concat!($($doc),+), $default)
                        $(.$option($argument))*
                ),*]
            }

            fn fields(&self) -> Vec<&dyn $crate::Field> {
                vec![$(&self.$field),*]
            }

            fn fields_mut(&mut self) -> Vec<&mut dyn $crate::Field> {
                vec![$(&mut self.$field),*]
            }
        }
    };
}

/// Declares a struct of sections, each declared by [`settings!`]. Its keys are `section.key`.
#[macro_export]
macro_rules! sections {
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident { $($(#[$field_meta:meta])* $field:ident: $ty:ty),+ $(,)? }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default)]
        $vis struct $name {
            $($(#[$field_meta])* $vis $field: $ty,)+
        }

        impl $crate::Settings for $name {
            fn keys() -> Vec<$crate::Key> {
                [$((stringify!($field), <$ty as $crate::Settings>::keys())),+]
                    .into_iter()
                    .flat_map(|(section, keys)| keys.into_iter().map(|key| key.within(section)))
                    .collect()
            }

            fn fields(&self) -> Vec<&dyn $crate::Field> {
                [$($crate::Settings::fields(&self.$field)),+].into_iter().flatten().collect()
            }

            fn fields_mut(&mut self) -> Vec<&mut dyn $crate::Field> {
                [$($crate::Settings::fields_mut(&mut self.$field)),+]
                    .into_iter()
                    .flatten()
                    .collect()
            }
        }
    };
}

/// Declares an enum that a key chooses from, with `as_str`, `Display` and `FromStr`.
///
/// Case, `-` and `_` make no difference when it is parsed.
///
/// ```
/// felix_fila_config::choice! {
///     /// What a full queue does.
///     pub enum Policy {
///         /// Wait.
///         Block = "block",
///         /// Shed.
///         DropNew = "drop_new",
///     }
/// }
///
/// assert_eq!("DROP-NEW".parse(), Ok(Policy::DropNew));
/// ```
#[macro_export]
macro_rules! choice {
    (
        $(#[$meta:meta])*
        $vis:vis enum $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $text:literal),+ $(,)?
        }
    ) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        $(#[$meta])*
        $vis enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $name {
            /// The name used in files and variables.
            $vis const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl ::std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> ::std::result::Result<Self, String> {
                $crate::parse_choice(text, &[$(($text, Self::$variant)),+])
            }
        }

        impl $crate::Value for $name {
            fn kind() -> String {
                [$(concat!("`", $text, "`")),+].join(", ")
            }

            fn parse(text: &str) -> ::std::result::Result<Self, String> {
                text.parse()
            }

            fn show(&self) -> $crate::Json {
                self.as_str().into()
            }
        }
    };
}
