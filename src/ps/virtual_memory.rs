//! Links the handles that processes have for one piece of virtual memory.

use std::collections::HashMap;

use super::listing::SharedMemory;
use super::survey::Survey;

pub fn link(survey: &Survey) -> Vec<SharedMemory> {
    let (mut pieces, mut by_id) = (Vec::<SharedMemory>::new(), HashMap::new());
    for (who, report) in survey.reports() {
        let handles = report.memory.virtual_memory.iter().flat_map(|memory| &memory.handles);
        for handle in handles.filter(|handle| !handle.ids.is_empty()) {
            let index = handle.ids.iter().find_map(|id| by_id.get(id).copied()).unwrap_or_else(|| {
                pieces.push(SharedMemory::default());
                pieces.len() - 1
            });
            by_id.extend(handle.ids.iter().map(|id| (id, index)));
            let (piece, party) = (&mut pieces[index], survey.party(who));
            piece.bytes = piece.bytes.or(handle.bytes);
            if !handle.imported {
                piece.creator = Some(party);
            } else if !piece.importers.contains(&party) {
                piece.importers.push(party);
            }
        }
    }
    pieces.retain(|piece| !piece.importers.is_empty());
    pieces.iter_mut().for_each(|piece| piece.importers.sort());
    pieces.sort_by(|one, other| (&one.creator, &one.importers).cmp(&(&other.creator, &other.importers)));
    pieces
}
