//! Aggregate functions whose result does not depend on the order or grouping of merges, and window boundaries.
//!
//! This crate performs no I/O, and must not know records, stores, watermarks or any expression language. A state is a
//! stored format with no version of its own, so the caller must store one.
//!
//! ```
//! use catchment_aggregate::{Aggregator, Function, RowOrder};
//! use catchment_value::{Arena, Value};
//!
//! let aggregator = Aggregator::new(vec![Function::Sum], 1 << 20);
//! let (arena, mut partial, mut state) = (Arena::new(), Vec::new(), Vec::new());
//! for price in [3, 4] {
//!     aggregator.encode_row(&[Value::Int(price)], RowOrder::default(), &arena, &mut partial).unwrap();
//!     aggregator.merge(&mut state, &partial).unwrap();
//! }
//! assert_eq!(aggregator.finish(&state, &arena).unwrap()[0].as_i64(), Some(7));
//! ```

mod aggregator;
mod entry_log;
mod error;
mod extremum;
mod function;
mod integer_slot;
mod percentile;
mod row_order;
mod sort_key;
mod sum;
mod top;
mod windows;

pub use aggregator::Aggregator;
pub use error::AggregateError;
pub use function::Function;
pub use row_order::RowOrder;
pub use top::{Ranking, Ties};
pub use windows::FixedWindows;
