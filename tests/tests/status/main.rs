//! Scenario tests of the status port, the console, the logs, the monitoring files and `serve_with`.

mod browser;
mod commands;
mod console;
mod endpoints;
mod fixture;
mod http;
mod limits;
mod logs;
mod metrics;
mod metrics_file;
mod monitoring;
mod scrape;
mod task_settings;
