"""What vendors call their columns. Within a role, an earlier name wins."""

import re
from collections.abc import Iterable
from functools import lru_cache


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


DATES = _words(
    "date observationdate day time timestamp datetime publishedat dates tradedate tradingday pricedate datadate "
    "dlycaldt mthcaldt caldt timeperiod month opentime published publisheddate publishedutc timepublished pubdate "
    "publishdate newsdate createdat datum fecha 日付 日期 交易日期 날짜 일자 дата"
)
UPDATE_TIMES = _words(
    "updatedat updated updatedutc updatedtime updateddate updatetime lastupdated lastupdatedat lastupdate dateupdated "
    "modifiedat modified modifieddate modifiedtime datemodified lastmodified editedat revisedat 更新时间"
)
SUBJECTS = _words(
    "subject ticker symbol series stock tickers symbols stocksymbol stockid tic ric instrument asset security "
    "tscode code permno isin cusip gvkey 代码 股票代码 コード"
)
TEXTS = _words("text headline title headlines newstitle articletitle newsheadline")
CLOSES = _words(
    "close closelast closeprice closingprice pxlast prc dlyprc mthprc dlyclose prccd prccm settle midc "
    "schluss schlusskurs zuletzt clôture dernier cierre último fechamento chiusura zamkniecie "
    "終値 收盘 收盘价 종가 закрытие"
)
# These are closes beside an open or a volume. Among unknown columns, each may be one subject of many.
LEVELS = _words("value price last lastprice obsvalue")
ADJUSTED = _words(
    "adjclose adjustedclose closeadj adjusted adjcloseprice adjprice adjustedprice adjustmentclose 調整後終値"
)
# Beside one of these, a plain `close` has been restated for later splits.
UNADJUSTED = _words("closeunadj closeunadjusted unadjclose unadjustedclose rawclose closeraw")
OPENS = _words(
    "open openprice openingprice pxopen openprc dlyopen prcod mido eröffnung eröffnungskurs ouverture apertura "
    "abertura otwarcie 始値 开盘 开盘价 시가 открытие"
)
ADJUSTED_OPENS = _words("adjopen adjustedopen openadj adjopenprice adjustmentopen")
CRSP_PRICES = _words("prc dlyprc mthprc")
CRSP_RETURNS = _words("ret dlyret mthret")
RETURNS = (*CRSP_RETURNS, *_words("return returns dailyreturn monthlyreturn totalreturn"))
SPLITS = _words("stocksplits")
DIVISORS = _words("cfacpr dlycumfacpr mthcumfacpr ajexdi ajexm")  # CRSP's and Compustat's, for splits.
MULTIPLIERS = _words("trfd trfm adjfactor 复权因子")  # Compustat's, for dividends, and Tushare's.
SPLIT_RATIOS = _words("splitfactor splitcoefficient splitratio")  # New shares for each old one, on the split's day.
# Returns beside closes, in any unit. They are followed only where they fit the closes.
CHANGES = (
    "totalreturn",
    "trt1m",
    *RETURNS,
    *_words("pctchg pctchange changepct chgpct changepercent percentchange 涨跌幅 등락률"),
)
PREVIOUS_CLOSES = _words("preclose prevclose previousclose 前收盘 前收盘价 昨收 昨收价")
DELISTING_RETURNS = _words("dlret delret delistingreturn delistreturn")
DELISTING_MARKS = _words("dlstcd delisted isdelisted delistflag delistingflag")
FINAL_RETURN_MARKS = _words("dlydelflg mthdelflg")  # CRSP's newer files put the delisting's return in the usual column.
VOLUMES = _words("volume vol pxvolume dlyvol cshtrd volumen 出来高 成交量 거래량")
HALT_MARKS = _words("halted ishalted halt paused ispaused suspended issuspended suspend suspendflag 停牌 是否停牌")
TRADING_MARKS = _words("tradestatus tradingstatus istrading isopen 交易状态")  # 0 or a word for a halt.
COMPLETE_MARKS = _words("complete iscomplete isfinal")  # False for a bar that is still running.
# Ids that stay with a security when its ticker changes. Those from `isin` on may change too, or cover a whole company.
PERMANENT_IDS = _words(
    "permno lpermno gvkey permaticker permid compositefigi figi shareclassfigi secid securityid isin cusip sedol cik"
)
_OTHER_FIELDS = _words(
    "high low volume vol highprice lowprice pxhigh pxlow pxvolume adjhigh adjlow adjvolume dividends "
    "capitalgains change chg bid ask vwap turnover openint openinterest shrout bidlo askhi marketcap midh midl "
    "hoch tief volumen umsatz máximo mínimo 高値 安値 出来高 最高 最低 成交量 고가 저가 거래량"
)
FIELDS = frozenset().union(
    *(CLOSES, LEVELS, ADJUSTED, UNADJUSTED, OPENS, ADJUSTED_OPENS, CHANGES, PREVIOUS_CLOSES),
    *(SPLITS, DIVISORS, MULTIPLIERS, SPLIT_RATIOS, DELISTING_RETURNS, _OTHER_FIELDS),
)
CURRENCIES = _words("USD EUR GBP GBX JPY CHF CAD AUD CNY HKD INR KRW SEK NOK DKK BRL")
ROW_NUMBERS = _words("unnamed0 indexlevel0")


@lru_cache(maxsize=2**14)
def word(name: str) -> str:
    """Return a column's name in its bare form: '<CLOSE>', '4. close' and 'Close (USD)' all give 'close'."""
    return re.sub(r"^\d\. |(?<=\w) ?\([^()]*\)$|[\W_]+", "", name.casefold())


def first_of(names: Iterable[str], known: Iterable[str]) -> str | None:
    """Return the name whose bare form comes first in `known`, if any is there."""
    by_word = {word(name): name for name in reversed(list(names))}
    return next((by_word[each] for each in known if each in by_word), None)
