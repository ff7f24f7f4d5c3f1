# Full-width digits and letters match as plain ones, and the longest match wins.
# A range or a rough sum is matched whole, so that no part of it passes for an exact amount.
AMOUNT: |
  (?x)
  (?(DEFINE)
    (?<digits> (\d{1,3} ((，|,?\ ) \d{3})+ (?!\d) ([.．]\d+)? | \d ([\d,.．]*\d)?) ([,.] \r?\n \d ([\d,.]*\d)?)? )
    (?<numeral> [零〇一二两三四五六七八九十壹贰貳叁參肆伍陆陸柒捌玖拾] )
    (?<scale> [十百千万萬亿億拾佰仟] | (?i: thousand | (m|b|tr)illion | [bmt]n | [bkm] ) (?![A-Za-z]) )
    (?<number> ((?&digits) \ ? | (?&numeral) | [数几上] (?&scale))
               ((?<=(?&scale)|零) (?&digits) | (?&numeral) | (?&scale) | [余多几] | 点 (?&numeral))* )
    (?<sum> (负 | (?<![\d元万亿%]\ ?) [-－−])? (?&number) (\ ? [-－–—~～至到] \ ? (?&number))? )
    (?<name> 人民[币幣] | 港[币幣] | 美金 | 新?[台臺][币幣] | 澳门[元币] | 新加坡[元币] | [美港欧歐日澳加新韩]元 | 英?[镑鎊] | 瑞士法郎 | 加拿大元 | 澳大利亚元 | 卢布 | 泰铢 | 越南盾 )
    (?<sign> (?<![A-Z]) (RMB|CNY|USD|HKD|EUR|JPY|GBP|US\$|HK\$|NT\$) | [¥￥$€£] )
    (?<yuan> [元圆圓] (?!旦|素|宇宙|器件) ((零? (?&numeral)|\d) [角分] (?![别之钟期红配])){0,2} (整 (?![体个合改]) | 正 (?!\w))? )
  )
  (?<! [\d.．] | (?&numeral) | (?&scale) )
  (
    ((?&name) | (?&sign)) (\ ? [(（]大写[)）])? [:：]? \ ? (?&sign)? (?&sum) (\ ? (?&yuan) | (?![\d年月日%股个只张]) (?<!(?&numeral)))
    # One numeral before 元 is mostly part of a name, as in 三元股份.
    | (?! [一二两三四五六七八九] 元 (?![整钱]) (?<! (每股|面值|为) ..) ) (?&sum) \ ? ((?&name) | (?&yuan) (?&name)? | (RMB|CNY|USD|HKD|EUR|JPY|GBP) (?![A-Z]|\ ?\d))
  )
DATE:
  - |
    (?x) (?<![\d.]) ( (19|20)\d\d | [一二壹贰貳] [〇○零Oo0九玖] [〇○零Oo0一二三四五六七八九壹贰貳叁參肆伍陆陸柒捌玖]{2} ) \ ? 年
    ( \ ? (\d\d? | [零一二三四五六七八九十壹贰貳叁參肆伍陆陸柒捌玖拾]{1,3}) \ ? 月
      ( \ ? (\d\d? | [零一二三四五六七八九十廿卅壹贰貳叁參肆伍陆陸柒捌玖拾]{1,3}) \ ? [日号] )? )?
  - '(?<![\d.．/-])(19|20)\d\d([-－/／.．])\d\d?\2\d\d?(?!\d)'
  - '(?<!\d)(\d\d?|[一二三四五六七八九十]{1,2}) ?月 ?(\d\d?|[一二三四五六七八九十廿]{1,3}) ?[日号]'
