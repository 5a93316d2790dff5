//! Tests of the console. A test's name starts with `the_` if and only if the test needs headless
//! Chromium: without Chromium, `make test` passes `--skip console::the_`.

use std::time::Duration;

use ha_tests::{Deployment, Signal, block_on};
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::fixture::{
    HTTP_TOKEN, SERVICE_NAME, clear_job_failure, create_election_deployment, inject_job_failure,
    spawn_job, start_leader, start_refusing_proxy, start_standby,
};

const NO_ERRORS: [Value; 0] = [];

#[test]
fn the_page_tracks_the_election_without_a_reload() {
    // The lease must not expire during the SIGSTOP below.
    let deployment = create_election_deployment(3).with_session_timeout(Duration::from_secs(60));
    let leader = start_leader(&deployment, "id1");
    let standby = start_standby(&deployment, "id2");
    let _second_standby = start_standby(&deployment, "id3");
    let mut browser = Browser::new();
    browser.emulate_screen(360, "dark");
    browser.open_url(standby.url());
    browser.wait_for_text("#banner .ok", "id1 is active id2, id3 are ready to take over");
    assert_eq!(browser.get_texts("#members .role"), ["active", "standby", "standby"]);
    assert_eq!(browser.get_texts("#lease .summary"), ["Held by id1"]);
    assert_eq!(browser.evaluate_script("document.querySelector('a').origin"), leader.url());
    assert_eq!(browser.get_texts("button"), [""; 0], "http.token is not set");
    browser.evaluate_script("getSelection().selectAllChildren(document.querySelector('header b'))");

    inject_job_failure(&deployment);
    leader.signal_worker(Signal::SIGKILL);
    browser.wait_for_text("#banner .critical", "id2 is active, but failing");
    browser.wait_for_text("#errors li", "the command ended with exit status: 1");
    browser.wait_for_text("#lease .summary", "s remaining");
    assert_eq!(browser.get_texts("#members .role"), ["active", "standby", "missing"]);
    assert_eq!(browser.get_texts("#terms td:last-child"), ["(current term)", "crashed"]);
    assert_eq!(browser.get_texts("#terms rect.critical").len(), 1);
    assert_eq!(browser.evaluate_script("document.title"), "✕ id2 is active, but failing · demo");
    let selection = browser.evaluate_script("getSelection().toString()");
    assert_eq!(selection, SERVICE_NAME, "a refresh must preserve the selection");
    let page_width = browser.evaluate_script("document.documentElement.scrollWidth");
    assert_eq!(page_width, 360, "the page must not scroll horizontally");
    browser.save_screenshot("phone");

    // The kernel accepts connections for a stopped process, so the refresh times out.
    clear_job_failure(&deployment);
    standby.signal_worker(Signal::SIGSTOP);
    browser.wait_for_text("#stale-warning", "This instance has not responded since");
    browser.save_screenshot("stale");
    standby.signal_worker(Signal::SIGCONT);
    browser.wait_for_text("#stale-warning[hidden] + main #banner .warning", "id1 is missing");

    let fetched_urls = browser.evaluate_script(
        "[...new Set(performance.getEntriesByType('resource').map(entry => entry.name))]",
    );
    assert_eq!(fetched_urls, json!([format!("{}/console-refresh", standby.url())]));
    assert_eq!(browser.errors, NO_ERRORS);
}

#[test]
fn the_buttons_require_the_token_and_cross_origin_commands_are_blocked() {
    let deployment = create_election_deployment(2).with_ha_setting("http.token", HTTP_TOKEN);
    let leader = start_leader(&deployment, "id1");
    let standby = start_standby(&deployment, "id2");
    let mut browser = Browser::new();
    browser.emulate_screen(360, "light");
    browser.open_url(leader.url());
    browser.click_element("[data-command=switchover]");
    assert_eq!(browser.get_texts("#prompt"), ["Transfer leadership to id2?"]);
    browser.fill_input("#token", "invalid");
    browser.click_element("#confirm");
    browser.wait_for_text(
        "#result.critical",
        "Invalid token: use the value of demo.server.ha.http.token",
    );
    browser.save_screenshot("command");
    assert!(leader.has_state("ACTIVE"));
    browser.fill_input("#token", HTTP_TOKEN);
    browser.click_element("#confirm");
    browser.wait_for_text("#result.ok", "has taken over from id1");
    assert!(standby.has_state("ACTIVE"));

    // Without `.ok`, the last headline would also match "No instance is active".
    for (command, expected_result, headline_selector, expected_headline) in
        [("pause", "Paused", "h1", "Paused"), ("resume", "Resumed", ".ok h1", "is active")]
    {
        browser.click_element("#close");
        browser.click_element(&format!("[data-command={command}]"));
        browser.click_element("#confirm");
        browser.wait_for_text("#result.ok", expected_result);
        browser.wait_for_text(headline_selector, expected_headline);
    }
    let storage_size_script =
        "document.cookie.length + localStorage.length + sessionStorage.length";
    assert_eq!(browser.evaluate_script(storage_size_script), 0);
    assert_eq!(browser.errors, NO_ERRORS);

    // The requests must fail even though the other origin has the token.
    browser.open_url(&serve_empty_page());
    let cross_origin_script = format!(
        "(async (url, token) => {{
            const bytes = String.fromCharCode(...new TextEncoder().encode(token));
            const request = {{method: 'POST', headers: {{Authorization: 'Bearer ' + bytes}}}};
            const sendPause = (mode) => fetch(url + '/pause', {{...request, mode}})
                .then(response => response.type, () => 'rejected');
            const frame = document.body.appendChild(document.createElement('iframe'));
            await new Promise(resolve => {{ frame.onload = resolve; frame.src = url; }});
            return [await sendPause('cors'), await sendPause('no-cors')];
        }})({:?}, {HTTP_TOKEN:?})",
        leader.url()
    );
    assert_eq!(browser.evaluate_script(&cross_origin_script), json!(["rejected", "opaque"]));
    browser.wait_for_error("frame-ancestors");
    let output = deployment.run_program("hactl", &["status", "--format", "json"], "id1");
    assert_eq!(output.parse_json()["paused"], false);
}

/// Serves an empty page on a new loopback port, which is a different origin, and returns its URL.
fn serve_empty_page() -> String {
    block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = axum::Router::new().fallback(async || axum::response::Html("<body>"));
        tokio::spawn(axum::serve(listener, router).into_future());
        url
    })
}

#[test]
fn page_renders_with_ha_off_and_without_a_zookeeper_connection() {
    let deployment = Deployment::without_ha(SERVICE_NAME).with_ha_setting("http.token", HTTP_TOKEN);
    let page = start_leader(&deployment, "id1").http_get("/").unwrap().body;
    assert!(page.contains("<h1>id1 is active</h1>") && page.contains("HA is off"), "{page}");
    assert!(!page.contains("<button"), "{page}");

    let proxy = start_refusing_proxy();
    let deployment =
        create_election_deployment(2).with_ha_setting("zookeeper.connect", proxy.address());
    let instance = spawn_job(&deployment, "id1");
    instance.wait_for_state("PASSIVE");
    let page = instance.http_get("/").unwrap().body;
    assert!(page.contains("<h1>id1 cannot determine the leader</h1>"), "{page}");
}
