use std::{collections::HashSet, time::Duration};

use retake_proto::time;

use crate::world::{World, run};

#[test]
fn each_attempt_starts_from_the_variables_before_the_retry_and_only_the_last_leaves_any() {
    let steps = "
- set: { n: 0, stray: none }
- retry:
    attempts: 3
    body:
      - set: { n: '${{ n + 1 }}', seen: '${{ attempt }}' }
      - if: { condition: attempt < 3, then: [set: { stray: left }] }
      - call: { handler: down, input: '${{ n }}' }
- return: ['${{ n }}', '${{ seen }}', '${{ stray }}', '${{ attempt }}']";
    let mut world = World::with_outages(2);
    assert_eq!(world.run(steps, "").output(), r#"[1,3,"none",1]"#);
    assert_eq!(world.inputs(), ["1", "1", "1"]);
}

#[test]
fn a_retry_that_fails_leaves_no_variable_and_catch_sees_the_last_error_itself() {
    let steps = "
- set: { n: 0 }
- try:
    body:
      - retry: { attempts: 3, body: [set: { n: 9 }, throw: { type: Busy, message: 'try ${{ attempt }}' }] }
    catch:
      - return: ['${{ n }}', '${{ error.type }}', '${{ error.message }}']";
    assert_eq!(run(steps).0.output(), r#"[0,"Busy","try 3"]"#);
}

#[test]
fn uncaught_the_message_sums_up_the_outermost_retry() {
    let (ended, world) =
        run("[retry: { attempts: 2, body: [retry: { attempts: 3, body: [log: x, throw: { message: no }] }] }]");
    assert_eq!(
        (ended.0.message.as_str(), ended.error().message.as_str()),
        ("All 2 attempts failed. Last error: no", "no")
    );
    assert_eq!(world.log.len(), 6);
}

#[test]
fn a_business_error_is_not_retried_and_passes_unchanged() {
    for thrown in ["type: BusinessRuleException", "type: Refused, business: true"] {
        let throw = format!("throw: {{ {thrown}, message: no, details: [1] }}");
        let (ended, world) =
            run(&format!("[retry: {{ attempts: 3, body: [retry: {{ attempts: 3, body: [log: x, {throw}] }}] }}]"));
        assert_eq!((ended.error(), ended.0.message.as_str()), (run(&format!("[{throw}]")).0.error(), ""));
        assert!(ended.error().business && thrown.contains(&ended.error().r#type));
        assert_eq!(world.log.len(), 1);
    }
}

#[test]
fn jumps_end_the_attempt_as_a_success_keep_its_variables_and_pass_through() {
    let steps = "
- set: { seen: [] }
- for_each:
    items: [1, 2, 3, 4]
    body:
      - retry:
          attempts: 3
          body:
            - set: { seen: '${{ seen + [[item, attempt]] }}' }
            - if: { condition: item == 1, then: [continue] }
            - if: { condition: item == 3, then: [break] }
      - log: after ${{ item }}
- retry: { attempts: 3, body: [return: '${{ seen }}'] }
- log: never";
    let (ended, world) = run(steps);
    assert_eq!((ended.output(), &world.log[..]), ("[[1,1],[2,1],[3,1]]", &["after 2".to_owned()][..]));
}

#[test]
fn the_count_starts_afresh_and_a_key_is_the_same_only_across_attempts() {
    let steps = "
- for_each:
    items: [a, b]
    body:
      - retry:
          attempts: 2
          body:
            - call: { handler: echo, input: '${{ [item, attempt, job.id] }}' }
            - call: { handler: echo, local: true, input: '${{ step.key }}' }
            - if: { condition: attempt == 1, then: [throw: {}] }";
    let (ended, world) = run(steps);
    assert_eq!(ended.output(), "null");
    let firsts: Vec<_> = world.inputs().into_iter().step_by(2).collect();
    let expected =
        [("a", 1), ("a", 2), ("b", 1), ("b", 2)].map(|(item, n)| format!(r#"["{item}",{n},"playbook:root"]"#));
    assert_eq!(firsts, expected);
    let keys: Vec<_> = world.calls.iter().map(|(_, key)| key).collect();
    assert_eq!((&keys[0..2], &keys[4..6], &world.calls[1].0), (&keys[2..4], &keys[6..8], keys[1]));
    assert_eq!(keys.iter().collect::<HashSet<_>>().len(), 4);
}

#[test]
fn a_policy_may_come_from_expressions_and_a_bare_delay_is_milliseconds() {
    let steps = "
- retry: { attempts: '${{ input.n }}', delay: '${{ input.n }}', timeout: 1h 30m, queue: q, group: g, body: [] }
- retry: { delays: '${{ input.waits }}', stop_on: [Gone], when: attempt < 9, body: [] }
- retry: { delays: '${{ [] }}', body: [] }
- retry: { delays: '${{ [input.n] }}', body: [] }";
    let mut world = World::default();
    let ended = world.run(steps, r#"{"n": 4, "waits": ["250ms", "2s"]}"#);
    assert!(ended.error().message.contains("'delays' has an entry that needs a unit, as in 4s"), "{:?}", ended.error());
    let ms = |millis| time::to_proto(Duration::from_millis(millis));
    let [fixed, listed, empty] = [0, 1, 2].map(|child| world.children[child].retry.clone().unwrap());
    assert_eq!((fixed.attempts, fixed.delay, empty.attempts), (Some(4), Some(ms(4)), Some(1)));
    assert_eq!(
        (listed.delays, listed.stop_on, listed.when),
        (vec![ms(250), ms(2000)], vec!["Gone".into()], "attempt < 9".into())
    );
    let first = &world.children[0];
    assert_eq!((first.attempt_timeout, first.queue.as_str(), first.group.as_str()), (Some(ms(5_400_000)), "q", "g"));
}

#[test]
fn a_body_is_given_only_what_it_reads() {
    let steps = "[set: { kept: 1, other: unread }, retry: { attempts: 1, body: [return: '${{ input.a.b + kept }}'] }]";
    let mut world = World::default();
    assert_eq!(world.run(steps, r#"{"a": {"b": 2, "c": "unread"}, "d": "unread"}"#).output(), "3");
    assert!(!world.children[0].input.contains("unread"), "{}", world.children[0].input);
}
