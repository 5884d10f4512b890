//! The built-in processors, one to a file.

mod aggregate;
mod archive;
mod bloblang;
mod bounds_check;
mod branch;
mod cache;
mod cached;
mod catch;
mod codecs;
mod collect;
mod compress;
mod debezium;
mod decompress;
mod dedupe;
mod fail;
mod for_each;
mod http;
mod javascript;
mod join;
mod json_schema;
mod log;
mod lookup;
mod mapping;
mod metric;
mod mock;
mod mutation;
mod noop;
mod processors;
mod rate_limit;
mod resource;
mod retry;
mod sleep;
mod split;
mod sql;
mod switch;
mod table_row;
mod r#try;
mod try_catch;
mod unarchive;
mod r#while;
mod with_state;

pub(crate) use collect::{Collect, DeadLetterInputs};
pub(crate) use mapping::Map;
pub use mock::MockFailure;
pub(crate) use table_row::ReadTableRow;

use crate::Registry;

impl Default for Registry {
    fn default() -> Self {
        Self::empty()
            .with::<aggregate::Aggregate>("aggregate")
            .with::<archive::Archive>("archive")
            .with::<codecs::Avro>("avro")
            .with::<bloblang::Bloblang>("bloblang")
            .with::<bounds_check::BoundsCheck>("bounds_check")
            .with::<branch::Branch>("branch")
            .with::<cache::Cache>("cache")
            .with::<cached::Cached>("cached")
            .with::<catch::Catch>("catch")
            .with::<compress::Compress>("compress")
            .with::<debezium::Debezium>("debezium")
            .with::<decompress::Decompress>("decompress")
            .with::<dedupe::Dedupe>("dedupe")
            .with::<fail::Fail>("fail")
            .with::<for_each::ForEach>("for_each")
            .with::<http::Http>("http")
            .with::<javascript::JavaScript>("javascript")
            .with::<join::Join>("join")
            .with::<json_schema::Validate>("json_schema")
            .with::<log::Log>("log")
            .with::<lookup::Lookup>("lookup")
            .with::<mapping::Map>("mapping")
            .with::<metric::Metric>("metric")
            .with::<mutation::Mutation>("mutation")
            .with::<noop::Noop>("noop")
            .with::<processors::Processors>("processors")
            .with::<codecs::Protobuf>("protobuf")
            .with::<rate_limit::RateLimit>("rate_limit")
            .with::<resource::Resource>("resource")
            .with::<retry::Retry>("retry")
            .with::<codecs::WithRegistry<codecs::RegistryDecode>>("schema_registry_decode")
            .with::<codecs::WithRegistry<codecs::RegistryEncode>>("schema_registry_encode")
            .with::<sleep::Sleep>("sleep")
            .with::<split::Split>("split")
            .with::<sql::SqlInsert>("sql_insert")
            .with::<sql::SqlRaw>("sql_raw")
            .with::<sql::SqlSelect>("sql_select")
            .with::<switch::Switch>("switch")
            .with::<r#try::Try>("try")
            .with::<try_catch::TryCatch>("try_catch")
            .with::<unarchive::Unarchive>("unarchive")
            .with::<r#while::While>("while")
            .with::<with_state::WithState>("with_state")
    }
}
