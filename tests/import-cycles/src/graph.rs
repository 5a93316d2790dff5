//! Finds cycles among the dependencies of modules.

use std::collections::BTreeSet;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use crate::modules::Dependency;

/// Describes each cycle by its imports, one per line.
pub fn find_cycles(dependencies: &[Dependency]) -> BTreeSet<String> {
    let mut cycles =
        find_cycles_by(dependencies, |dependency| Some((&dependency.from, &dependency.to)));
    cycles.extend(find_cycles_by(dependencies, find_sibling_ancestors));
    cycles
}

/// Returns the ancestors of `from` and `to` that are siblings, or `None` if either module contains
/// the other.
fn find_sibling_ancestors(Dependency { from, to, .. }: &Dependency) -> Option<Edge<'_>> {
    let depth = from.iter().zip(to).position(|(from, to)| from != to)?;
    Some((&from[..=depth], &to[..=depth]))
}

type Edge<'a> = (&'a [String], &'a [String]);

fn find_cycles_by(
    dependencies: &[Dependency],
    get_edge: fn(&Dependency) -> Option<Edge>,
) -> BTreeSet<String> {
    let graph = DiGraphMap::<_, ()>::from_edges(dependencies.iter().filter_map(get_edge));
    let describe_component = |modules: Vec<&[String]>| {
        let is_in_component = |(from, to): Edge| modules.contains(&from) && modules.contains(&to);
        let component_dependencies = dependencies
            .iter()
            .filter(|dependency| get_edge(dependency).is_some_and(is_in_component));
        let lines = component_dependencies.map(|Dependency { from, to, item }| {
            format!("  {} uses {}::{item}\n", from.join("::"), to.join("::"))
        });
        BTreeSet::from_iter(lines).into_iter().collect()
    };
    tarjan_scc(&graph)
        .into_iter()
        .filter(|modules| modules.len() > 1)
        .map(describe_component)
        .collect()
}
