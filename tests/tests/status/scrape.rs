//! Fetches and parses an instance's `/metrics`.

use ha_tests::{Instance, wait_until};

/// One response from `/metrics`.
pub struct Scrape {
    pub text: String,
}

impl Scrape {
    pub fn from_instance(instance: &Instance) -> Self {
        Self { text: instance.http_get("/metrics").expect("/metrics responds").body }
    }

    /// Returns each sample as its series (name and labels) and its value.
    pub fn list_samples(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.text.lines().filter(|line| !line.starts_with('#'));
        lines.filter_map(|line| line.rsplit_once(' '))
    }

    /// Returns the value of the first series of the metric `name` that has all of `labels`.
    pub fn find_value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let (_, value) = self.list_samples().find(|(series, _)| {
            series.starts_with(&format!("{name}{{"))
                && labels
                    .iter()
                    .all(|(label, value)| series.contains(&format!("{label}=\"{value}\"")))
        })?;
        value.parse().ok()
    }

    #[track_caller]
    pub fn get_value(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.find_value(name, labels)
            .unwrap_or_else(|| panic!("no series {name} {labels:?} in\n{}", self.text))
    }
}

#[track_caller]
pub fn wait_for_metric(instance: &Instance, name: &str, labels: &[(&str, &str)], minimum: f64) {
    wait_until(&format!("{name} {labels:?} of {} is at least {minimum}", instance.id()), || {
        Scrape::from_instance(instance)
            .find_value(name, labels)
            .is_some_and(|value| value >= minimum)
    });
}
