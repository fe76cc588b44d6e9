//! The containers of a trace: which are the same, what to call them, and finding them by name.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, ensure};
use rustc_hash::FxHashMap;

use tracer_format::schema::{self, Name};

const SHORT_ID: usize = 12;
/// How many names an error lists.
const LISTED: usize = 20;

/// In a pod, a container that restarts gets a new id and is still the same one.
#[derive(Debug)]
pub struct Container {
    /// No other container of the trace has it: `NAMESPACE/POD/NAME`, `NAME` or `NAME@ID`.
    pub label: Name,
    pub name: Name,
    pub ids: Vec<Name>,
    pub image: Option<Name>,
    pub pod: Option<Pod>,
}

#[derive(Debug)]
pub struct Pod {
    /// `NAMESPACE/NAME`.
    pub label: Name,
    pub name: Name,
    pub namespace: Option<Name>,
}

/// What the rows of `tasks` say of one id. Early rows can lack what later ones know.
#[derive(Default)]
struct Facts {
    id: Option<Name>,
    name: Option<Name>,
    image: Option<Name>,
    pod: Option<Name>,
    namespace: Option<Name>,
}

#[derive(Default)]
pub(super) struct Census {
    facts: Vec<Facts>,
    /// By id, or by the three names where there is none.
    indexes: FxHashMap<[Option<Name>; 3], usize>,
}

impl Census {
    /// The index that the task's container will have in [`Self::finish`].
    pub fn note(&mut self, task: &schema::Task) -> Option<usize> {
        let key = match &task.container_id {
            Some(id) => [Some(id.clone()), None, Some("".into())],
            None if task.container.is_none() && task.pod.is_none() => return None,
            None => [task.namespace.clone(), task.pod.clone(), task.container.clone()],
        };
        let index = *self.indexes.entry(key).or_insert_with(|| {
            self.facts.push(Facts { id: task.container_id.clone(), ..Facts::default() });
            self.facts.len() - 1
        });
        let facts = &mut self.facts[index];
        let is_short_id = |name: &Name| facts.id.as_ref().is_some_and(|id| short(id) == &**name);
        let name = task.container.clone().filter(|name| !is_short_id(name));
        facts.name = facts.name.take().or(name);
        facts.image = facts.image.take().or_else(|| task.image.clone());
        facts.pod = facts.pod.take().or_else(|| task.pod.clone());
        facts.namespace = facts.namespace.take().or_else(|| task.namespace.clone());
        Some(index)
    }

    pub fn finish(self) -> Vec<Arc<Container>> {
        let mut all = Vec::<Container>::new();
        let (mut in_pods, mut namesakes) = (FxHashMap::default(), FxHashMap::<_, u32>::default());
        let mut places = Vec::new();
        for Facts { id, name, image, pod, namespace } in self.facts {
            let name = name.unwrap_or_else(|| id.as_deref().map_or("[unnamed]", short).into());
            let pod = pod.map(|name| Pod { label: within(&namespace, &name), name, namespace });
            let label = within(&pod.as_ref().map(|pod| pod.label.clone()), &name);
            let place = match pod {
                Some(_) => *in_pods.entry(label.clone()).or_insert(all.len()),
                None => all.len(),
            };
            if place == all.len() {
                *namesakes.entry(label.clone()).or_default() += 1;
                all.push(Container { label, name, ids: Vec::new(), image, pod });
            }
            all[place].ids.extend(id);
            places.push(place);
        }
        for container in all.iter_mut().filter(|container| namesakes[&container.label] > 1) {
            let id = container.ids.first().map_or("", |id| short(id));
            container.label = format!("{}@{id}", container.label).into();
        }
        let all: Vec<_> = all.into_iter().map(Arc::new).collect();
        places.into_iter().map(|place| all[place].clone()).collect()
    }
}

fn short(id: &str) -> &str {
    id.get(..SHORT_ID).unwrap_or(id)
}

fn within(outer: &Option<Name>, name: &Name) -> Name {
    outer.as_ref().map_or(name.clone(), |outer| format!("{outer}/{name}").into())
}

/// The labels of the containers with that name or label, or else of the one whose id begins so.
pub fn find<'a>(all: &'a [Arc<Container>], wanted: &str) -> Result<BTreeSet<&'a str>> {
    let labels = |test: &dyn Fn(&Container) -> bool| -> BTreeSet<&'a str> {
        all.iter().filter(|container| test(container)).map(|container| &*container.label).collect()
    };
    let named = labels(&|container| *container.name == *wanted || *container.label == *wanted);
    if !named.is_empty() {
        return Ok(named);
    }
    let begun = labels(&|container| container.ids.iter().any(|id| id.starts_with(wanted)));
    if begun.is_empty() {
        return Err(missing("container", wanted, labels(&|_| true)));
    }
    ensure!(begun.len() == 1, "'{wanted}' begins the ids of {}; give more of one", list(begun));
    Ok(begun)
}

pub fn find_pod(all: &[Arc<Container>], wanted: &str) -> Result<()> {
    let pods: BTreeSet<_> = all.iter().filter_map(|c| Some(&*c.pod.as_ref()?.label)).collect();
    if pods.contains(wanted) { Ok(()) } else { Err(missing("pod", wanted, pods)) }
}

fn missing(kind: &str, wanted: &str, present: BTreeSet<&str>) -> Error {
    if present.is_empty() {
        return anyhow!("the trace has no {kind} '{wanted}': none of its tasks is in a {kind}");
    }
    let mut present = Vec::from_iter(present);
    if present.len() > LISTED {
        present.sort_by_cached_key(|name| strsim::levenshtein(name, wanted));
    }
    anyhow!("the trace has no {kind} '{wanted}'; it has {}", list(present))
}

fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names = Vec::from_iter(names);
    match names.split_at_checked(LISTED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
