//! The SA client's retries, redirects and tables.

use pollwire_pmd::Instant;
use pollwire_pmd::ib::sa::{
    Answer, Client, CutShort, Group, JoinState, Node, Path, Query, Refusal, SaError,
};
use pollwire_pmd::ib::{Datagram, TransferError};

use crate::host::{BROADCAST, active_port, gid};

/// Runs a query to its end. `serve` may turn each request into a response, whose length it gives.
fn ask(
    query: Query,
    mut serve: impl FnMut(&mut [u8; 256]) -> Option<usize>,
) -> (Result<Answer, SaError>, Vec<(i64, Datagram)>) {
    let (mut client, mut now, mut requests) = (Client::default(), Instant::ZERO, Vec::new());
    client.ask((), query, active_port().administrator().unwrap(), now);
    loop {
        if let Some(((), outcome)) = client.poll(now) {
            return (outcome, requests);
        }
        let Some(request) = client.agent().next_datagram() else {
            now = client.deadline().unwrap();
            continue;
        };
        let mut mad = request.mad;
        mad[3] = if mad[3] == 2 { 0x81 } else { mad[3] | 0x80 };
        if let Some(len) = serve(&mut mad) {
            client.agent().receive(request.to, &mad[..len], now);
        }
        requests.push((now.total_millis(), request));
    }
}

fn path() -> Query {
    Path::find(gid(0), gid(1), 0xffff, 0)
}

#[test]
fn silence_and_busy_are_retried_ever_more_slowly_under_new_ids() {
    for busy in [false, true] {
        let (outcome, requests) = ask(path(), |mad| {
            mad[5] = 1;
            busy.then_some(256)
        });
        let silence = SaError::Transfer(TransferError::Silence);
        assert_eq!(
            outcome.err(),
            Some(if busy { SaError::Refused(Refusal::BUSY) } else { silence })
        );
        let attempts = requests.iter().map(|(at, request)| (*at, request.mad[15]));
        assert!(attempts.eq([(0, 1), (250, 2), (750, 3), (1750, 4)]));
    }
}

#[test]
fn redirects_are_followed_but_not_for_ever() {
    let (outcome, requests) = ask(path(), |mad| {
        mad[5] = 2;
        mad[56..].fill(0);
        mad[81..96].copy_from_slice(&[0x30, 0, 0, 0, 9, 0xff, 0xff, 0, 0, 0, 7, 0, 0, 0, 0x11]);
        Some(256)
    });
    assert_eq!((outcome.err(), requests.len()), (Some(SaError::Refused(Refusal::REDIRECT)), 4));
    let to = requests[1].1.to;
    assert_eq!(
        (to.route.lid, to.route.sl, to.route.global, to.qpn, to.qkey),
        (9, 3, None, 7, 0x11)
    );
}

#[test]
fn an_answer_to_another_question_or_too_short_for_its_record_is_malformed() {
    let (outcome, _) = ask(path(), |mad| {
        mad[17] = 0x38;
        Some(256)
    });
    assert_eq!(outcome.err(), Some(SaError::Malformed));
    let (outcome, _) = ask(path(), |_| Some(56 + 63));
    assert_eq!(outcome.unwrap().record::<Path>(), Err(SaError::Malformed));
}

#[test]
fn a_leave_names_only_the_group_the_port_and_the_state() {
    let (_, requests) = ask(Group::leave(BROADCAST, gid(0), JoinState::Full), |_| Some(256));
    let mad = requests[0].1.mad;
    assert_eq!((mad[3], &mad[48..56], mad[104]), (0x15, &0x10003u64.to_be_bytes()[..], 1));
}

#[test]
fn a_table_that_may_be_cut_short_is_never_passed_off_as_whole() {
    let count = |stride: u8, len: usize| {
        let (outcome, _) = ask(Query::table::<Node>(), |mad| {
            (mad[26], mad[45]) = (1, stride);
            Some(56 + len)
        });
        let table = outcome.unwrap().table::<Node>();
        table.map(|nodes| nodes.len()).map_err(|CutShort(nodes)| nodes.len())
    };
    assert_eq!(count(0, 0), Ok(0));
    assert_eq!(count(14, 112), Ok(1));
    assert_eq!(count(14, 150), Err(1), "it ends inside a record");
    assert_eq!(count(25, 200), Err(1), "it fills a MAD that came without RMPP");
    assert_eq!(count(0, 112), Err(0));
    assert_eq!(count(2, 112), Err(0));
}
