//! Gathers the containers of a trace, gives each a unique label, and finds them by name.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, ensure};
use rustc_hash::FxHashMap;

use tracer_format::schema::{self, Name};

const SHORT_ID_LEN: usize = 12;
/// The maximum number of names in an error message.
const MAX_LISTED: usize = 20;

/// A container of the trace. One that restarts in a pod gets a new id, and is still one container
/// here.
#[derive(Debug)]
pub struct Container {
    /// A label that is unique in the trace: `NAMESPACE/POD/NAME`, `NAME` or `NAME@ID`.
    pub label: Name,
    pub name: Name,
    pub ids: Vec<Name>,
    pub image: Option<Name>,
    pub pod: Option<Pod>,
}

#[derive(Debug)]
pub struct Pod {
    /// The label is `NAMESPACE/NAME`.
    pub label: Name,
    pub name: Name,
    pub namespace: Option<Name>,
}

/// What the rows of `tasks` contain about one container id. Early rows can lack fields that later
/// rows have.
#[derive(Default)]
struct ContainerFields {
    id: Option<Name>,
    name: Option<Name>,
    image: Option<Name>,
    pod: Option<Name>,
    namespace: Option<Name>,
}

/// Collects the containers from the rows of `tasks`.
#[derive(Default)]
pub(super) struct ContainerIndex {
    fields: Vec<ContainerFields>,
    /// The key is the container's id, or its namespace, pod and name if it has no id.
    indexes: FxHashMap<[Option<Name>; 3], usize>,
}

impl ContainerIndex {
    /// Returns the index that the task's container will have in the result of [`Self::finish`].
    pub fn add(&mut self, task: &schema::Task) -> Option<usize> {
        let key = match &task.container_id {
            Some(id) => [Some(id.clone()), None, Some("".into())],
            None if task.container.is_none() && task.pod.is_none() => return None,
            None => [task.namespace.clone(), task.pod.clone(), task.container.clone()],
        };
        let index = *self.indexes.entry(key).or_insert_with(|| {
            self.fields.push(ContainerFields {
                id: task.container_id.clone(),
                ..ContainerFields::default()
            });
            self.fields.len() - 1
        });
        let fields = &mut self.fields[index];
        let is_short_id = |name: &Name| fields.id.as_ref().is_some_and(|id| short(id) == &**name);
        let name = task.container.clone().filter(|name| !is_short_id(name));
        fields.name = fields.name.take().or(name);
        fields.image = fields.image.take().or_else(|| task.image.clone());
        fields.pod = fields.pod.take().or_else(|| task.pod.clone());
        fields.namespace = fields.namespace.take().or_else(|| task.namespace.clone());
        Some(index)
    }

    /// Returns a container for each index that [`Self::add`] gave. The ids of a container that
    /// restarted in its pod share one.
    pub fn finish(self) -> Vec<Arc<Container>> {
        let mut all = Vec::<Container>::new();
        let (mut in_pods, mut label_counts) =
            (FxHashMap::default(), FxHashMap::<_, u32>::default());
        let mut merged_indexes = Vec::new();
        for ContainerFields { id, name, image, pod, namespace } in self.fields {
            let name = name.unwrap_or_else(|| id.as_deref().map_or("[unnamed]", short).into());
            let pod = pod.map(|name| Pod { label: qualified(&namespace, &name), name, namespace });
            let label = qualified(&pod.as_ref().map(|pod| pod.label.clone()), &name);
            let index = match pod {
                Some(_) => *in_pods.entry(label.clone()).or_insert(all.len()),
                None => all.len(),
            };
            if index == all.len() {
                *label_counts.entry(label.clone()).or_default() += 1;
                all.push(Container { label, name, ids: Vec::new(), image, pod });
            }
            all[index].ids.extend(id);
            merged_indexes.push(index);
        }
        for container in all.iter_mut().filter(|container| label_counts[&container.label] > 1) {
            let id = container.ids.first().map_or("", |id| short(id));
            container.label = format!("{}@{id}", container.label).into();
        }
        let all: Vec<_> = all.into_iter().map(Arc::new).collect();
        merged_indexes.into_iter().map(|index| all[index].clone()).collect()
    }
}

fn short(id: &str) -> &str {
    id.get(..SHORT_ID_LEN).unwrap_or(id)
}

fn qualified(outer: &Option<Name>, name: &Name) -> Name {
    outer.as_ref().map_or(name.clone(), |outer| format!("{outer}/{name}").into())
}

/// Returns the labels of the containers whose name or label is `wanted`, or else the label of the
/// one container whose id starts with it.
pub fn find<'a>(all: &'a [Arc<Container>], wanted: &str) -> Result<BTreeSet<&'a str>> {
    let labels = |test: &dyn Fn(&Container) -> bool| -> BTreeSet<&'a str> {
        all.iter().filter(|container| test(container)).map(|container| &*container.label).collect()
    };
    let named = labels(&|container| *container.name == *wanted || *container.label == *wanted);
    if !named.is_empty() {
        return Ok(named);
    }
    let by_id_prefix = labels(&|container| container.ids.iter().any(|id| id.starts_with(wanted)));
    if by_id_prefix.is_empty() {
        return Err(missing("container", wanted, labels(&|_| true)));
    }
    ensure!(
        by_id_prefix.len() == 1,
        "'{wanted}' begins the ids of {}; give more of one",
        list(by_id_prefix)
    );
    Ok(by_id_prefix)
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
    if present.len() > MAX_LISTED {
        present.sort_by_cached_key(|name| strsim::levenshtein(name, wanted));
    }
    anyhow!("the trace has no {kind} '{wanted}'; it has {}", list(present))
}

fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names = Vec::from_iter(names);
    match names.split_at_checked(MAX_LISTED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
