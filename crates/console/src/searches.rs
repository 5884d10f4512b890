//! Searches through the faults of all stages. Each runs in the background, and its index is kept for paging.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use catchment_processors::Registry;
use catchment_triage::text::decode_label;
use catchment_triage::{FaultFilter, FaultIndex, FaultSearch, GroupId, Progress, ProgressObserver, Triage};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::background::{lock, spawn_background};
use crate::response::ApiError;

const MAX_RUNNING_SEARCHES: usize = 2;
/// With the running ones. The least recently used finished search is evicted.
const MAX_SEARCHES: usize = 8;
/// A search is cancelled if no page has requested its progress for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SearchQuery {
    by: SearchMode,
    /// If it is empty, every fault matches.
    text: String,
    stage: Option<String>,
    group: Option<String>,
    /// Whether only the superseded faults match, or only the others.
    superseded: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SearchMode {
    Text,
    Key,
    Condition,
}

impl SearchQuery {
    /// Blocks until all fault topics have been read.
    pub fn build_index(&self, triage: &Triage<'_>, mut search: &Search) -> Result<FaultIndex, String> {
        let get_text = |mode| Some(&*self.text).filter(|text| self.by == mode && !text.is_empty());
        let texts = Vec::from_iter(get_text(SearchMode::Text).map(str::to_owned));
        let registry = Registry::default().without_env_and_files();
        let matcher =
            FaultSearch::new(&texts, get_text(SearchMode::Condition), &registry).map_err(|it| it.to_string())?;
        let filter = FaultFilter {
            stages: self.stage.iter().cloned().collect(),
            groups: self.group.iter().map(|group| group.parse::<GroupId>()).collect::<Result<_, _>>()?,
            keys: get_text(SearchMode::Key).map(decode_label).transpose()?.into_iter().collect(),
            ..FaultFilter::default()
        };
        let result = triage.resolve_keys(&filter).and_then(|mut filter| {
            match self.superseded {
                Some(true) => filter.included = Some(triage.find_superseded(&filter, &mut search)?),
                Some(false) => filter.excluded = Some(triage.find_superseded(&filter, &mut search)?),
                None => {}
            }
            FaultIndex::search(triage, filter, matcher, &mut search)
        });
        result.map_err(|error| error.to_string())
    }
}

pub struct Search {
    id: String,
    state: Mutex<SearchState>,
}

struct SearchState {
    progress: Value,
    requested_at: Instant,
    is_cancelled: bool,
    result: Option<Result<SharedIndex, String>>,
}

pub type SharedIndex = Arc<Mutex<FaultIndex>>;

pub enum SearchStatus {
    Running { progress: Value },
    Finished(Result<SharedIndex, String>),
}

impl ProgressObserver for &Search {
    fn on_progress(&mut self, progress: Progress<'_>) {
        lock(&self.state).progress = json!(progress);
    }

    fn is_cancelled(&self) -> bool {
        let mut state = lock(&self.state);
        state.is_cancelled |= state.requested_at.elapsed() > IDLE_TIMEOUT;
        state.is_cancelled
    }
}

/// The least recently used is first.
#[derive(Default)]
pub struct Searches(Mutex<Vec<Arc<Search>>>);

impl Searches {
    /// Returns the status of the search `id`. If there is none, it starts `build_index` as that search.
    pub fn poll_search(
        &self,
        id: &str,
        build_index: impl FnOnce(&Search) -> Result<FaultIndex, String> + Send + 'static,
    ) -> Result<SearchStatus, ApiError> {
        let mut searches = lock(&self.0);
        searches.retain(|search| !lock(&search.state).is_cancelled);
        let is_running = |search: &Arc<Search>| lock(&search.state).result.is_none();
        let search = match searches.iter().position(|search| search.id == id) {
            Some(index) => searches.remove(index),
            None if searches.iter().filter(|search| is_running(search)).count() >= MAX_RUNNING_SEARCHES => {
                let message = format!("{MAX_RUNNING_SEARCHES} searches are running on this node; wait for one to end");
                return Err(ApiError::conflict(message));
            }
            None => start_search(id, build_index),
        };
        if searches.len() >= MAX_SEARCHES
            && let Some(index) = searches.iter().position(|search| !is_running(search))
        {
            searches.remove(index);
        }
        searches.push(Arc::clone(&search));
        let mut state = lock(&search.state);
        state.requested_at = Instant::now();
        Ok(match &state.result {
            Some(result) => SearchStatus::Finished(result.clone()),
            None => SearchStatus::Running { progress: state.progress.clone() },
        })
    }

    pub fn cancel_search(&self, id: &str) {
        lock(&self.0).extract_if(.., |search| search.id == id).for_each(|it| lock(&it.state).is_cancelled = true);
    }

    /// The index of the search `id`, which must have finished.
    pub fn get_index(&self, id: &str) -> Result<SharedIndex, ApiError> {
        let searches = lock(&self.0);
        let index = searches.iter().find(|it| it.id == id).and_then(|it| lock(&it.state).result.clone()?.ok());
        index.ok_or_else(|| ApiError::conflict("this node no longer has the results of that search; search again"))
    }
}

fn start_search(
    id: &str,
    build_index: impl FnOnce(&Search) -> Result<FaultIndex, String> + Send + 'static,
) -> Arc<Search> {
    let state = SearchState { progress: Value::Null, requested_at: Instant::now(), is_cancelled: false, result: None };
    let search = Arc::new(Search { id: id.to_owned(), state: Mutex::new(state) });
    let (running, finished) = (Arc::clone(&search), Arc::clone(&search));
    spawn_background(
        move || build_index(&running),
        move |result| lock(&finished.state).result = Some(result.map(|index| Arc::new(Mutex::new(index)))),
    );
    search
}
