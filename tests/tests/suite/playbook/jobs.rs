//! How a playbook's steps become jobs: retries, calls, parallel loops, timeouts and cancels.

use retake_client::{NewJob, Retry};
use retake_proto::JobState;
use retake_tests::{eventually, ms};
use serde_json::json;

use super::{
    Lab, error, kind, output, playbook,
    site::{Site, ok, status},
};

#[tokio::test]
async fn one_slot_finishes_any_nesting_and_a_sleeping_playbook_holds_none() {
    let lab = Lab::start().await;
    let sleeper = lab.submit("[delay: 1h]", json!(null)).await;
    lab.stack.until(&sleeper, |job| job.state() == JobState::Scheduled && job.step == "steps[0].delay").await;
    let double =
        "steps: [delay: 1, { call: { handler: echo, input: '${{ input * 2 }}' }, output: n }, return: '${{ n }}']";
    lab.stack.client.put_playbook("double", double).await.unwrap();
    let steps = "
- retry:
    attempts: 2
    body:
      - for_each:
          items: [1, 2, 3]
          parallel: 3
          body:
            - retry:
                attempts: 2
                body:
                  - if: { condition: attempt == 1, then: [throw: {}] }
                  - { invoke: { playbook: double, input: '${{ item }}' }, output: n }
            - return: ['${{ n }}', '${{ job.id }}']
        output: all
- return: ${{ all }}";
    let job = lab.run(steps, json!(null)).await;
    assert_eq!(output(&job), json!([[2, job.id], [4, job.id], [6, job.id]]));
}

#[tokio::test]
async fn big_integers_and_empty_values_pass_through_retries_variables_and_calls_unchanged() {
    let lab = Lab::start().await;
    let input =
        r#"{"z":9007199254740993,"y":18446744073709551615,"x":-123456789012345678901234567890,"a":[],"b":{},"c":null}"#;
    let steps = "
- set: { copy: '${{ input }}' }
- delay: 1
- retry:
    attempts: 2
    body:
      - if: { condition: attempt == 1, then: [throw: {}] }
      - { call: { handler: echo, input: '${{ copy }}' }, output: remote }
      - { call: { handler: echo, local: true, input: '${{ remote }}' }, output: it }
- return: { z: '${{ it.z }}', y: '${{ it.y }}', x: '${{ it.x }}', a: '${{ it.a }}', b: '${{ it.b }}', c: '${{ it.c }}' }";
    assert_eq!(lab.end_of(&lab.stack.submit(playbook(steps).input_json(input)).await).await.output, input);
}

#[tokio::test]
async fn a_retry_that_is_used_up_gives_the_job_its_summary_and_the_last_error() {
    let lab = Lab::start().await;
    let job = lab
        .run("[retry: { attempts: 3, body: [throw: { type: Busy, message: 'try ${{ attempt }}' }] }]", json!(null))
        .await;
    assert_eq!((job.message.as_str(), job.attempt_count), ("All 3 attempts failed. Last error: try 3", 1));
    assert_eq!((kind(&job), error(&job).message.as_str()), (("Busy", false), "try 3"));
    for rule in ["stop_on: [Busy]", "when: error.type != 'Busy'"] {
        let job =
            lab.run(&format!("[retry: {{ attempts: 3, {rule}, body: [throw: {{ type: Busy }}] }}]"), json!(null)).await;
        assert_eq!((kind(&job).0, lab.stack.children(&job.id).await[0].attempt_count), ("Busy", 1));
    }
}

#[tokio::test]
async fn a_business_error_from_a_call_or_an_invoke_ends_a_retry_at_once_and_unchanged() {
    let lab = Lab::start().await;
    lab.stack.client.put_playbook("refusing", "steps: [call: { handler: refuse }]").await.unwrap();
    for step in
        ["call: { handler: refuse }", "call: { handler: refuse, local: true }", "invoke: { playbook: refusing }"]
    {
        let job = lab.run(&format!("[retry: {{ attempts: 3, body: [{step}] }}]"), json!(null)).await;
        assert_eq!((kind(&job), job.message.as_str()), (("BusinessRuleException", true), "no way"), "{step}");
        assert_eq!(
            (error(&job).details.as_str(), lab.stack.children(&job.id).await[0].attempt_count),
            (r#"{"exit_code":65}"#, 1)
        );
    }
}

#[tokio::test]
async fn every_timeout_in_a_body_is_a_timeout_exception_and_is_retried() {
    let (lab, site) = (Lab::start().await, Site::start(|_| None).await);
    for body in [
        "body: [http: { url: '${{ input }}', timeout: 50ms }]",
        "body: [command: { argv: [sh, -c, sleep 600], timeout: 50ms }]",
        "body: [call: { handler: nap, local: true, timeout: 50ms }]",
        "body: [call: { handler: nap, timeout: 50ms }]",
        "body: [call: { handler: unserved, timeout: 50ms }]",
        "timeout: 50ms, body: [delay: 1h]",
        "timeout: 50ms, body: [while: { condition: true, body: [] }]",
    ] {
        let job = lab.run(&format!("[retry: {{ attempts: 2, {body} }}]"), json!(site.url)).await;
        assert_eq!(kind(&job), ("TimeoutException", false), "{body}");
        assert!(job.message.starts_with("All 2 attempts failed"), "{body}: {}", job.message);
    }
}

#[tokio::test]
async fn termination_is_not_retried_and_runs_neither_catch_nor_finally() {
    let (lab, site) =
        (Lab::start().await, Site::start(|visit| if visit.path == "/hang" { None } else { status(503) }).await);
    let get = |path: &str| format!("http: {{ url: {}/{path} }}", site.url);
    let guarded =
        |step: String| format!("try: {{ body: [{step}], catch: [{}], finally: [{}] }}", get("catch"), get("finally"));
    let retried = |step: String, delay: &str| format!("retry: {{ attempts: 9, delay: {delay}, body: [{step}] }}");
    for (visits, step) in [(1, guarded(retried(guarded(get("hang")), "0"))), (2, guarded(retried(get("fail"), "1h")))] {
        let id = lab.submit(&format!("[{step}]"), json!(null)).await;
        site.until_visited(visits).await;
        lab.stack.client.cancel(&id, "").await.unwrap();
        assert_eq!(lab.end_of(&id).await.state(), JobState::Cancelled);
        let child = lab.end_of(&lab.stack.children(&id).await[0].id).await;
        assert_eq!((child.state(), child.attempt_count), (JobState::Cancelled, 1));
    }
    output(&lab.run("[]", json!(null)).await);
    assert_eq!(site.paths(), ["/hang", "/fail"]);
}

#[tokio::test]
async fn a_jobs_own_retries_and_a_retry_from_the_start_run_the_whole_playbook_again() {
    let (lab, site) =
        (Lab::start().await, Site::start(|visit| if visit.path == "/a" { ok(json!(1)) } else { status(500) }).await);
    let text = format!(
        "retry: {{ attempts: 2 }}\nsteps: [http: {{ url: {0}/a }}, delay: 1, http: {{ url: {0}/b }}]",
        site.url
    );
    let job = lab.end_of(&lab.stack.submit(NewJob::playbook(&text)).await).await;
    assert!(job.message.starts_with("All 2 attempts failed"), "{}", job.message);
    assert_eq!(site.paths(), ["/a", "/b"].repeat(2));

    let id = lab.stack.submit(NewJob::playbook(text).retry(Retry::attempts(1))).await;
    lab.end_of(&id).await;
    lab.stack.client.retry_from_start(&id).await.unwrap();
    lab.end_of(&id).await;
    assert_eq!(site.paths(), ["/a", "/b"].repeat(4));
}

#[tokio::test]
async fn a_failed_invoke_is_retried_whole() {
    let (lab, site) = (
        Lab::start().await,
        Site::start(|visit| status(if visit.path == "/c" && visit.repeat == 0 { 500 } else { 200 })).await,
    );
    let inner = format!("steps: [http: {{ url: {0}/b }}, http: {{ url: {0}/c }}]", site.url);
    lab.stack.client.put_playbook("inner", &inner).await.unwrap();
    let job = lab.run(&format!("[http: {{ url: {}/a }}, invoke: {{ playbook: inner }}]", site.url), json!(null)).await;
    assert_eq!(job.step, "steps[1].invoke");
    lab.stack.client.retry(&job.id).await.unwrap();
    output(&lab.end_of(&job.id).await);
    assert_eq!(site.paths(), ["/a", "/b", "/c", "/b", "/c"]);
}

#[tokio::test]
async fn a_failed_parallel_item_cancels_the_rest_before_catch_runs() {
    let lab = Lab::start().await;
    let steps = "
- try:
    body:
      - for_each:
          items: [1h, 1h, bad, 1h, 1h]
          parallel: 3
          body:
            - if: { condition: item == 'bad', then: [throw: { type: Bad }] }
            - delay: ${{ item }}
    catch:
      - { name: caught, delay: 1h }";
    let id = lab.submit(steps, json!(null)).await;
    lab.stack.until(&id, |job| job.step == "caught").await;
    let mut states: Vec<_> = lab.stack.children(&id).await.iter().map(|child| child.state()).collect();
    states.sort();
    assert_eq!(states, [JobState::Failed, JobState::Cancelled, JobState::Cancelled]);
}

#[tokio::test]
async fn a_wide_parallel_loop_starts_every_item_though_their_specs_fill_several_reports() {
    let lab = Lab::start().await;
    let steps = format!(
        "[for_each: {{ items: '${{{{ lists.range(30) }}}}', parallel: 30, body: [delay: 1h] }}] #{}",
        "x".repeat(200_000)
    );
    let id = lab.submit(&steps, json!(null)).await;
    eventually("every item to start", async || (lab.stack.children(&id).await.len() == 30).then_some(())).await;
}

#[tokio::test]
async fn outputs_that_do_not_fit_the_assignment_are_fetched() {
    let lab = Lab::start().await;
    let steps = "[for_each: { items: [1, 2, 3, 4, 5, 6], parallel: 6, body: [return: '${{ input }}'] }, return: done]";
    assert_eq!(output(&lab.run(steps, json!("x".repeat(900_000))).await), "done");
}

#[tokio::test]
async fn a_long_loop_with_a_retry_in_its_body_halts_at_its_item_and_goes_on_from_there() {
    let lab = Lab::start().await;
    let steps = "
- set: { sum: 0 }
- for_each:
    items: ${{ lists.range(130) }}
    body:
      - name: add
        retry: { attempts: 1, body: [set: { sum: '${{ sum + item + 0 / (item - 60) }}' }] }
- return: ${{ sum }}";
    let job = lab.run(steps, json!(null)).await;
    assert_eq!((kind(&job).0, job.step.as_str()), ("ExpressionError", "add"));
    lab.stack.client.skip(&job.id, "").await.unwrap();
    assert_eq!(output(&lab.end_of(&job.id).await), (0..130).sum::<u32>() - 60);
}

#[tokio::test]
async fn an_endless_loop_lets_other_jobs_run_even_with_one_slot_and_can_be_cancelled() {
    let endless = "while: { condition: true, body: [set: { a: 1 }] }";
    // After a local effect it keeps its slot, but not the worker's only thread.
    for (flags, first) in [
        (&["--threads", "1"][..], "log: a"),
        (&["--threads", "1", "--slots", "2"], "call: { handler: echo, local: true }"),
    ] {
        let lab = Lab::with(flags).await;
        let id = lab.submit(&format!("[{first}, {endless}]"), json!(null)).await;
        lab.stack.until_state(&id, JobState::Running).await;
        assert_eq!(output(&lab.end_of(&lab.stack.submit(playbook("[return: 1]").delay(ms(200))).await).await), 1);
        lab.stack.client.cancel(&id, "").await.unwrap();
        assert_eq!(lab.end_of(&id).await.state(), JobState::Cancelled);
        output(&lab.run("[]", json!(null)).await);
        assert!(!lab.worker.stderr().contains("ignored its stop"), "{}", lab.worker.stderr());
    }
}
