//! The web console at `/`. It is rendered on the server from the instance's cached status, so a
//! page view causes no ZooKeeper request. Its script only refreshes the page and sends commands.

mod banner;
mod cards;
mod page_model;
mod terms;
#[cfg(test)]
mod tests;
mod time;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::banner::Banner;
use self::page_model::PageModel;
use super::state::StatusServerState;

pub(super) fn build_router() -> Router<Arc<StatusServerState>> {
    Router::new().route("/", get(serve_page)).route("/console-refresh", get(serve_refresh))
}

async fn serve_page(server: State<Arc<StatusServerState>>) -> impl IntoResponse {
    let nonce = uuid::Uuid::new_v4().simple().to_string();
    let security_policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'"
    );
    let page = render_page(&PageModel::from_server(&server), &nonce);
    ([(header::CONTENT_SECURITY_POLICY, security_policy)], Html(page.into_string()))
}

async fn serve_refresh(server: State<Arc<StatusServerState>>) -> Html<String> {
    let model = PageModel::from_server(&server);
    Html(render_main(&model, &Banner::from_model(&model)).into_string())
}

fn render_page(model: &PageModel, nonce: &str) -> Markup {
    let banner = Banner::from_model(model);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (banner.format_title(model)) }
                link rel="icon" href="data:,";
                style nonce=(nonce) { (PreEscaped(include_str!("console.css"))) }
                noscript { meta http-equiv="refresh" content="5"; }
            }
            body {
                p #stale-warning role="alert" hidden {}
                (render_main(model, &banner))
                @if model.accepts_commands { (render_command_dialog()) }
                script type="module" nonce=(nonce) { (PreEscaped(include_str!("console.js"))) }
            }
        }
    }
}

/// Renders the `<main>` element, which the script updates at each refresh.
fn render_main(model: &PageModel, banner: &Banner) -> Markup {
    html! {
        main data-title=(banner.format_title(model)) {
            header {
                b { (model.status.name) }
                span {
                    "reported by " b { (model.status.id) } " at " (time::render_utc(model.now))
                }
            }
            (banner)
            (cards::render_members(model))
            .columns { (cards::render_lease(model)) (cards::render_last_cycle(model)) }
            (terms::render_terms(model))
            (cards::render_errors(model))
        }
    }
}

fn render_command_dialog() -> Markup {
    html! {
        dialog aria-labelledby="prompt" {
            form {
                h2 #prompt {}
                label { "Token" input #token type="password" autocomplete="off" required; }
                output #result {}
                .actions {
                    button #close type="button" { "Close" }
                    button #confirm { "Confirm" }
                }
            }
        }
    }
}
