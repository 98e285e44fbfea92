"""What each campaign of a corpus has done so far."""

from typing import NamedTuple

from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.views.campaigns import StoredCampaign, stored_campaigns


class CampaignRow(NamedTuple):
    campaign: StoredCampaign
    faults: list[str]
    new: list[str]
    """The ids of the faults that it met, and of those with a signature that was new or back."""


def campaign_rows(corpus: Corpus) -> list[CampaignRow]:
    """Newest first."""
    faults = [fault for fault in catalog.faults(corpus) if not (fault.withdrawn or fault.suspect_hardware)]
    history, rows = catalog.history(corpus), []
    for campaign in stored_campaigns(corpus):
        met = list(filter(campaign.met, faults))
        rows.append(
            CampaignRow(
                campaign,
                [each.id for each in met],
                [each.id for each in met if history.news(each, {campaign.id})],
            )
        )
    return rows
