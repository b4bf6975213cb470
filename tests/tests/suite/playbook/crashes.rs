//! A worker that is killed repeats no finished step.

use serde_json::json;

use super::{
    Lab, kind, output,
    site::{Site, status},
};

const FLAGS: &[&str] = &["--allow-net", "127.0.0.1", "--slots", "50"];
const STEPS: usize = 10;

/// Requests `/<input>/0` to `/<input>/9` from every kind of place. A step whose worker is lost logs that.
fn tour(site: &Site) -> String {
    let get = |step: &str| {
        let catch = format!("log: '${{{{ error.type }}}} {step}'");
        format!("try: {{ body: [http: {{ url: '{}/${{{{ input }}}}/{step}' }}], catch: [{catch}] }}", site.url)
    };
    let ([first, retried, caught, closing, last], item) = (["0", "3", "4", "5", "9"].map(get), get("${{ item }}"));
    format!(
        "[{first}, for_each: {{ items: [1, 2], body: [{item}, delay: 1] }}, retry: {{ attempts: 3, body: [{retried}] }},
          try: {{ body: [throw: {{}}], catch: [{caught}], finally: [{closing}] }},
          for_each: {{ items: [6, 7, 8], parallel: 1, body: [{item}] }}, {last}, return: done]"
    )
}

#[tokio::test]
async fn a_kill_during_any_step_raises_worker_lost_there_and_no_step_runs_twice() {
    // Job number n hangs in its step n.
    let site = Site::start(|visit| if visit.path[1..2] == visit.path[3..] { None } else { status(200) }).await;
    let (mut lab, mut ids) = (Lab::with(FLAGS).await, Vec::new());
    for job in 0..STEPS {
        ids.push(lab.submit(&tour(&site), json!(job)).await);
    }
    site.until_visited((1..=STEPS).sum()).await;
    lab.replace_worker().await;
    for (job, id) in ids.iter().enumerate() {
        assert_eq!(output(&lab.end_of(id).await), "done");
        let prefix = format!("/{job}/");
        let steps: String = site.paths().iter().filter_map(|path| path.strip_prefix(&prefix)).collect();
        let lost: Vec<_> = lab.stack.log(id).await.into_iter().filter(|line| line.starts_with("WorkerLost")).collect();
        assert_eq!((steps.as_str(), lost), ("0123456789", vec![format!("WorkerLost {job}")]));
    }
}

#[tokio::test]
async fn kills_at_arbitrary_moments_repeat_no_step() {
    let (mut lab, site, mut ids) = (Lab::with(FLAGS).await, Site::start(|_| status(200)).await, Vec::new());
    for job in 0..40 {
        ids.push(lab.submit(&tour(&site), json!(job)).await);
    }
    for visits in [70, 190] {
        site.until_visited(visits).await;
        lab.replace_worker().await;
    }
    for (job, id) in ids.iter().enumerate() {
        assert_eq!(output(&lab.end_of(id).await), "done");
        let (paths, log) = (site.paths(), lab.stack.log(id).await);
        let visited = (0..STEPS).filter(|step| paths.contains(&format!("/{job}/{step}"))).count();
        // A step that was never sent was lost in flight, at most one for each kill.
        assert!(visited >= STEPS - 2, "job {job} made {visited} requests: {log:?}");
    }
    assert!(site.visits().iter().all(|visit| visit.repeat == 0));
}

#[tokio::test]
async fn a_lost_step_runs_again_only_when_a_retry_or_an_operator_says_so() {
    let site = Site::start(|visit| if visit.path != "/first" && visit.repeat == 0 { None } else { status(200) }).await;
    let (mut lab, get) = (Lab::with(FLAGS).await, |path: &str| format!("http: {{ url: {}/{path} }}", site.url));
    let plain = lab.submit(&format!("[{}, {}]", get("first"), get("plain")), json!(null)).await;
    let retried = lab.submit(&format!("[retry: {{ attempts: 2, body: [{}] }}]", get("retried")), json!(null)).await;
    site.until_visited(3).await;
    lab.replace_worker().await;
    output(&lab.end_of(&retried).await);
    let job = lab.end_of(&plain).await;
    assert_eq!((kind(&job), job.step.as_str()), (("WorkerLost", false), "steps[1].http"));
    lab.stack.client.retry(&plain).await.unwrap();
    output(&lab.end_of(&plain).await);
    assert_eq!(site.paths()[3..], ["/retried", "/plain"]);
}
